//! The store's promises: nothing written is lost, and storage is linear.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rollway_rollout::{
    Due, End, Error, KeyHash, LogWriter, NewSession, Outcome, Pick, Reply, Session, State, Store,
};
use rollway_wire::Note;

fn new_session(store: &Store, key: u8, queue: &str) -> (Session, LogWriter) {
    let asked = NewSession { queue: Some(queue.into()), ..NewSession::default() };
    store.open_log(&store.create(asked, KeyHash([key; 32])).unwrap()).unwrap()
}

fn record(log: &mut LogWriter, body: &[u8]) {
    let call = log.draft(body.to_vec().into()).begin("r", "POST", "/p").unwrap();
    log.end(call, Reply::empty(Outcome::Ok), [0, 0]).unwrap();
}

fn finish(store: &Store, session: &Session, log: &mut LogWriter) -> Session {
    store.end(session, log, End::without_reward(State::Finished, "finished")).unwrap()
}

fn requests(store: &Store, session: &Session) -> Vec<Vec<u8>> {
    store.calls(session).unwrap().iter().map(|call| call.request.to_bytes().into()).collect()
}

fn log_path(folder: &Path, session: &Session) -> PathBuf {
    folder.join(format!("logs/{}.log", session.number()))
}

/// Text that LZ4 cannot shrink, so that only the differencing is measured.
fn noise(seed: u64, len: usize) -> String {
    let step =
        |x: &u64| Some(x.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    let states = std::iter::successors(Some(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15)), step);
    states.skip(1).take(len).map(|x| char::from(b'0' + (x >> 58) as u8)).collect()
}

/// A request with a header that changes each time, a marker that moves, and tools at the end.
fn awkward_request(agent: u64, turns: u64) -> Vec<u8> {
    let message = |turn| {
        let marker =
            if turn + 2 >= turns { r#","cache_control":{"type":"ephemeral"}"# } else { "" };
        format!(r#"{{"role":"user","content":"{}"{marker}}}"#, noise(agent * 1000 + turn, 2000))
    };
    let messages = (0..turns).map(message).collect::<Vec<_>>().join(",");
    let (stamp, system, tools) = (noise(agent + 77 * turns, 9), noise(!1, 8000), noise(!2, 8000));
    format!(
        r#"{{"system":"{stamp} {system}","messages":[{messages}],"tools":"{tools}","n":"{stamp}"}}"#
    )
    .into()
}

#[test]
fn interleaved_conversations_are_each_stored_once_across_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (session, mut log) = new_session(&store, 1, "q");
    let mut sent = Vec::new();
    for turn in 1..=30 {
        for agent in 0..4 {
            sent.push(awkward_request(agent, turn));
            record(&mut log, sent.last().unwrap());
        }
        if turn % 7 == 0 {
            drop(log);
            log = store.open_log(&session).unwrap().1;
        }
    }
    assert!(requests(&store, &session) == sent);
    let new_text = 16_000 + 4 * 30 * 2000;
    let stored = fs::metadata(log_path(folder.path(), &session)).unwrap().len();
    assert!(stored < new_text * 5 / 4, "{stored} bytes stored for {new_text} of text");
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_edits_read_back_byte_for_byte(
        edits in prop::collection::vec((0..99usize, 0..9000usize, 0..3000usize, 0..3000usize, 0..4u64), 1..25),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let (session, mut log) = new_session(&store, 1, "q");
        let mut sent = vec![noise(9, 6000).into_bytes()];
        record(&mut log, &sent[0]);
        for (base, at, removed, added, seed) in edits {
            let mut body = sent[base % sent.len()].clone();
            let at = at.min(body.len());
            let text = if seed == 0 { "a".repeat(added) } else { noise(seed, added) };
            body.splice(at..body.len().min(at + removed), text.bytes());
            record(&mut log, &body);
            sent.push(body);
        }
        prop_assert!(requests(&store, &session) == sent);
    }
}

#[test]
fn a_log_torn_anywhere_keeps_its_whole_calls_and_marks_the_open_one_cut() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (session, mut log) = new_session(&store, 1, "q");
    let path = log_path(folder.path(), &session);
    record(&mut log, b"first");
    let call = log.draft("second".into()).begin("r", "POST", "/p").unwrap();
    let before_end = fs::metadata(&path).unwrap().len() as usize;
    log.end(call, Reply::empty(Outcome::Ok), [0, 0]).unwrap();
    drop(log);
    let whole = fs::read(&path).unwrap();
    for len in before_end..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        record(&mut store.open_log(&session).unwrap().1, b"third");
        let outcomes: Vec<_> =
            store.calls(&session).unwrap().iter().map(|c| c.reply.outcome).collect();
        assert_eq!(outcomes, [Outcome::Ok, Outcome::Cut, Outcome::Ok]);
    }
}

#[test]
fn damage_to_an_ended_log_is_an_error_and_never_a_shorter_trajectory() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (session, mut log) = new_session(&store, 1, "q");
    record(&mut log, b"first");
    let session = finish(&store, &session, &mut log);
    let path = log_path(folder.path(), &session);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        fs::write(&path, damaged).unwrap();
        assert!(matches!(store.calls(&session), Err(Error::Damaged { .. })), "byte {at}");
    }
}

#[test]
fn damage_to_an_open_log_is_an_error_and_destroys_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (session, mut log) = new_session(&store, 1, "q");
    record(&mut log, b"first");
    record(&mut log, b"second");
    store.update(&session, |session| session.counts = log.counts()).unwrap();
    drop(log);
    let path = log_path(folder.path(), &session);
    let whole = fs::read(&path).unwrap();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        fs::write(&path, &damaged).unwrap();
        assert!(matches!(store.open_log(&session), Err(Error::Damaged { .. })), "byte {at}");
        assert_eq!(fs::read(&path).unwrap(), damaged);
    }
    fs::remove_file(&path).unwrap();
    assert!(matches!(store.open_log(&session), Err(Error::Damaged { .. })));

    fs::write(&path, [whole, vec![0; 4096]].concat()).unwrap();
    assert_eq!(store.open_log(&session).unwrap().1.counts().calls, 2);
}

#[test]
fn only_the_notes_of_ok_calls_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let (session, mut log) = new_session(&store, 1, "q");
    for (outcome, data) in [(Outcome::Ok, "kept"), (Outcome::Cancelled, "dropped")] {
        let call = log.draft("".into()).begin("r", "POST", "/p").unwrap();
        let notes = vec![Note { topic: "t".into(), data: data.into() }];
        log.end(call, Reply { notes, ..Reply::empty(outcome) }, [0, 0]).unwrap();
    }
    assert_eq!(log.notes("t"), ["kept"]);
    assert!(matches!(store.open_log(&session), Err(Error::Busy(_))));
    drop(log);
    assert_eq!(store.open_log(&session).unwrap().1.notes("t"), ["kept"]);
}

#[test]
fn an_acknowledgement_frees_its_own_queue_up_to_the_cursor() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let sessions = [(1, "other"), (2, "mine"), (3, "mine")].map(|(key, queue)| {
        let (session, mut log) = new_session(&store, key, queue);
        finish(&store, &session, &mut log)
    });
    let cursor = store.ended_after(&store.start_of("mine"), &Default::default(), 1).unwrap().next;
    assert_eq!(store.acknowledge(&cursor.to_string().parse().unwrap()).unwrap(), 1);
    assert_eq!(
        sessions.each_ref().map(|s| log_path(folder.path(), s).exists()),
        [true, false, true]
    );
    assert_eq!(
        store.ended_after(&cursor, &Default::default(), 9).unwrap().sessions[0].id,
        sessions[2].id
    );

    let elsewhere = tempfile::tempdir().unwrap();
    let refused = Store::open(elsewhere.path()).unwrap().acknowledge(&cursor).unwrap_err();
    assert!(refused.to_string().contains("another data folder"));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    drop(Store::open(folder.path()).unwrap());
    let index = rusqlite::Connection::open(folder.path().join("index.sqlite")).unwrap();
    index.pragma_update(None, "user_version", 99).unwrap();
    let refused = Store::open(folder.path()).err().unwrap().to_string();
    assert!(
        refused.contains("format version 99") && refused.contains("upgrade rollway"),
        "{refused}"
    );
}

#[test]
fn a_filter_reads_on_until_the_page_is_full_and_moves_the_cursor_past_what_it_skips() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    for number in 0..300 {
        let (session, mut log) = new_session(&store, 1, "q");
        let reward = Some(f64::from(number));
        let end = End { reward, ..End::without_reward(State::Finished, "finished") };
        store.end(&session, &mut log, end).unwrap();
    }
    let pick = Pick { min_reward: Some(290.0), max_reward: Some(290.0), ..Pick::default() };
    let page = store.ended_after(&store.start_of("q"), &pick, 2).unwrap();
    assert_eq!(page.sessions.iter().map(|s| s.reward).collect::<Vec<_>>(), [Some(290.0)]);
    assert!(store.ended_after(&page.next, &Pick::default(), 2).unwrap().sessions.is_empty());
}

#[test]
fn batches_are_cut_by_size_and_a_session_is_kept_until_every_export_has_it() {
    let folder = tempfile::tempdir().unwrap();
    drop(Store::open(folder.path()).unwrap());
    // As a folder was before there were exports.
    let undo = "DROP VIEW exportable; DROP TABLE exports; DROP TABLE held; DROP TABLE left_out;
        DROP TABLE owed";
    let index = rusqlite::Connection::open(folder.path().join("index.sqlite")).unwrap();
    index.execute_batch(undo).unwrap();

    let store = Store::open(folder.path()).unwrap();
    ["near", "far"].iter().for_each(|target| store.hold_for_export(target).unwrap());
    let sessions = [1, 2, 3].map(|seed| {
        let (session, mut log) = new_session(&store, 1, "q");
        record(&mut log, noise(seed, 6000).as_bytes());
        finish(&store, &session, &mut log)
    });
    let all = store.ended_after(&store.start_of("q"), &Pick::default(), 9).unwrap();
    assert_eq!(store.acknowledge(&all.next).unwrap(), 3);
    let ship = |target, age| {
        let batch = store.next_batch(target, Due { bytes: 10_000, age }).unwrap()?;
        store.finish_batch(target, &batch, &[]).unwrap();
        Some(batch.sessions)
    };
    let kept = || sessions.each_ref().map(|session| log_path(folder.path(), session).exists());
    let ages = [Duration::MAX, Duration::MAX, Duration::ZERO, Duration::ZERO];
    assert_eq!(ages.map(|age| ship("near", age)), [Some(2), None, Some(1), None]);
    assert_eq!(kept(), [true; 3]);
    assert_eq!(ship("far", Duration::MAX), Some(2));
    assert_eq!(kept(), [false, false, true]);
}
