//! Samples are exact, over random trees of turns with edits, faults, retries and crashes.

use fastrand::Rng;
use rollway_rollout::Outcome;
use rollway_tito::History;
use serde_json::{Value, json};

use crate::harness::tokenizer::{END, HE, LLO, bytes, decode};
use crate::harness::*;

/// What the engine saw of a reply that reached the agent.
struct Delivered {
    request_id: String,
    prompt: Vec<u32>,
    sampled: Vec<u32>,
}

#[derive(Clone)]
struct Agent {
    messages: Vec<Value>,
    has_tools: bool,
    /// What its next prompt must start with, when that is certain.
    context: Option<Vec<u32>>,
}

struct World {
    rng: Rng,
    rig: Rig,
    agents: Vec<Agent>,
    delivered: Vec<Delivered>,
    /// Makes a text unlike any other.
    serial: usize,
}

impl World {
    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn words(&mut self) -> String {
        self.serial += 1;
        let word = self.rng.choice(["hello", "水🦀", "<|im_end|>", "a \"b\"\n"]).unwrap();
        format!("{word} {}", self.serial)
    }

    /// Queues one reply, perhaps in two requests. The flag says whether its text is unique.
    fn queue_reply(&mut self) -> (Vec<u32>, bool) {
        let thinking = format!("<think>{}</think>", self.words());
        let mut ids = if self.chance(30) { bytes(&thinking) } else { vec![] };
        let unique = self.chance(85);
        ids.extend(if self.chance(50) { vec![HE, LLO] } else { bytes("hello") });
        ids.extend(if unique { bytes(&self.words()) } else { vec![] });
        ids.extend(if self.chance(50) { bytes(CALL) } else { vec![] });
        let truncated = self.chance(10);
        match truncated {
            true => ids.truncate(self.rng.usize(1..=ids.len())),
            false => ids.push(END),
        }
        let split = if self.chance(25) { self.rng.usize(..ids.len()) } else { 0 };
        if split > 0 {
            let how = self.rng.choice(["abort", "paused"]).unwrap();
            self.rig.queue([Draw::new(ids[..split].into(), how)]);
        }
        self.rig.queue([Draw::new(ids[split..].into(), if truncated { "length" } else { "stop" })]);
        (ids, unique && !truncated)
    }

    /// Tries as an SDK does, until a reply arrives. Its call is not yet recorded.
    async fn ask(&mut self, agent: &mut Agent) -> Answered {
        let tools = if agent.has_tools { tools() } else { json!([]) };
        // Two agents' requests may be equal but for this, as their retries must be told apart.
        let request = json!({"messages": agent.messages, "tools": tools, "user": self.words()});
        for retries in 0.. {
            if self.chance(8) {
                self.rig.queue([Draw::new(bytes("never"), "cut")]);
                let failed = self.rig.answer(CHAT, &request, retries).await;
                self.rig.record(&failed);
                continue;
            }
            let (sampled, unique) = self.queue_reply();
            let first = self.rig.engine.lock().requests.len();
            let mut answered = self.rig.answer(CHAT, &request, retries).await;
            let prompt = engine::prompt(&self.rig.engine.lock().requests[first]);
            if let Some(context) = &agent.context {
                assert!(prompt.starts_with(context), "{}\n{}", decode(context), decode(&prompt));
            }
            match self.rng.u8(..100) {
                // A crash before the write, one after it, and an agent that hangs up.
                0..4 => self.rig.restart().unwrap(),
                4..10 => {
                    self.rig.record(&answered);
                    self.rig.restart().unwrap();
                }
                10..15 => {
                    answered.call.reply.outcome = Outcome::Cancelled;
                    self.rig.record(&answered);
                }
                _ => {
                    let appends = self.rig.config.history == History::Append;
                    agent.context = (unique && appends).then(|| [&prompt[..], &sampled].concat());
                    let request_id = answered.call.request_id.clone();
                    self.delivered.push(Delivered { request_id, prompt, sampled });
                    return answered;
                }
            }
        }
        unreachable!()
    }

    fn echo(&mut self, agent: &mut Agent, mut reply: Value) {
        if self.chance(50) {
            reply.as_object_mut().unwrap().remove("reasoning_content");
        }
        let answer = match reply.get_mut("tool_calls").and_then(|calls| calls.get_mut(0)) {
            Some(call) => {
                let spelling = self.rng.choice([r#"{"a": 1}"#, r#"{"a":1,"b":2}"#]).unwrap();
                call["function"]["arguments"] = spelling.into();
                result(&reply, &self.words())
            }
            None => user(&self.words()),
        };
        agent.messages.extend([reply, answer]);
    }

    fn disturb(&mut self) {
        let at = self.rng.usize(..self.agents.len());
        let mut agent = self.agents[at].clone();
        match self.rng.u8(..12) {
            0 => (agent.messages, agent.context) = (vec![user(&self.words())], None),
            1 => {
                let edited = self.rng.usize(..agent.messages.len());
                // A change to the latest reply would be taken for its first echo.
                let latest = agent.messages.iter().rposition(|said| said["role"] == "assistant");
                let edited = edited + usize::from(Some(edited) == latest);
                agent.messages[edited]["content"] = self.words().into();
                agent.context = None;
            }
            2 => (agent.has_tools, agent.context) = (!agent.has_tools, None),
            3 => agent.messages.push(user(&self.words())),
            4 => {}
            _ => return,
        }
        self.agents.push(agent);
    }

    /// Some agents ask at once, and their calls end in any order.
    async fn round(&mut self) {
        self.disturb();
        self.rng.shuffle(&mut self.agents);
        let mut answers = Vec::new();
        for at in 0..self.rng.usize(1..=self.agents.len().min(3)) {
            let mut agent = self.agents[at].clone();
            let answered = self.ask(&mut agent).await;
            self.echo(&mut agent, answered.message());
            self.agents[at] = agent;
            answers.push(answered);
        }
        self.rng.shuffle(&mut answers);
        answers.iter().for_each(|answered| self.rig.record(answered));
    }

    fn hold_promise(&self) {
        let samples = self.rig.samples();
        let mut unclaimed: Vec<_> =
            samples.iter().map(|sample| ids(&sample["loss_mask"])).collect();
        let tokens: Vec<_> = samples.iter().map(|sample| ids(&sample["token_ids"])).collect();
        for Delivered { request_id, prompt, sampled } in &self.delivered {
            let trains = |sample: &Value| {
                let mut turns = sample["turns"].as_array().unwrap().iter();
                turns.any(|turn| turn["request_id"] == **request_id)
            };
            assert_eq!(samples.iter().filter(|sample| trains(sample)).count(), 1, "{request_id}");
            let at = samples.iter().position(trains).unwrap();
            assert!(tokens[at].starts_with(&[&prompt[..], sampled].concat()));
            for (position, &id) in (prompt.len()..).zip(sampled) {
                assert_eq!(std::mem::take(&mut unclaimed[at][position]), 1);
                assert_eq!(samples[at]["logprobs"][position], engine::logprob(position, id));
            }
        }
        assert!(unclaimed.iter().flatten().all(|&mask| mask == 0), "something else is trained");
        for (at, sample) in samples.iter().enumerate() {
            let lengths = [unclaimed[at].len(), sample["logprobs"].as_array().unwrap().len()];
            assert_eq!(lengths, [tokens[at].len(); 2]);
            assert_eq!(sample["fork_reason"].is_null(), at == 0);
        }
        assert_eq!(samples[0]["main"], true);
    }
}

#[tokio::test]
async fn every_delivered_token_is_trained_exactly_once() {
    let seeds = std::env::var("TITO_SEEDS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rig = Rig::on(PROTOCOLS[seed as usize % 3]);
        rig.config.history = if seed % 4 == 3 { History::Rerender } else { History::Append };
        rig.restart().unwrap();
        let agents = vec![Agent { messages: vec![user("go")], has_tools: true, context: None }];
        let mut world =
            World { rng: Rng::with_seed(seed), rig, agents, delivered: vec![], serial: 0 };
        for _ in 0..16 {
            world.round().await;
        }
        world.hold_promise();
    }
}
