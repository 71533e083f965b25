//! What one session may have under way, and what a listener refuses by itself.

use reqwest::Method;
use rollway::{Address, Config, Options, Service};

use crate::harness::*;

#[tokio::test]
async fn a_gateway_built_from_the_library_checks_hosts_until_told_not_to() {
    let folder = Folder::new();
    for (allowed, status) in [("gw.test", 421), ("*", 401)] {
        let mut options = Options::default();
        (options.listen, options.control) = (Address::loopback(0), Address::loopback(0));
        options.allow_host.push(allowed.into());
        let config = Config::parse(MOCK, &folder.path("config.toml")).unwrap();
        let service = Service::start(config, &folder.path("data"), &options).await.unwrap();
        for url in [service.url(), service.control_url()] {
            let asked = client().get(format!("{url}/status")).header("host", "other.test");
            let reply = asked.send().await.unwrap();
            assert_eq!(reply.status(), status);
        }
        service.stop(async {}).await.unwrap();
    }
}

#[tokio::test]
async fn headers_pass_up_to_their_limit_and_only_real_refusals_are_counted() {
    let gateway = Gateway::with_config(MOCK).await;
    let direct = gateway.session().await;
    let (_tunnel, tunnelled) = gateway.tunnel(&direct).await;
    for session in [&direct, &tunnelled] {
        let hello = session.request(Method::HEAD, "/api/hello");
        assert_eq!(hello.send().await.unwrap().status(), 404);
        let socket = session.request(Method::GET, "/v1/responses");
        assert_eq!(socket.header("sec-websocket-key", "a").send().await.unwrap().status(), 426);
    }
    assert_eq!(gateway.get("/status").await["calls"]["refused"], 0);

    let with = |size| direct.post(CHAT, HELLO).header("x-a", "a".repeat(size)).send();
    assert_eq!(with(65_000).await.unwrap().status(), 200);
    assert_eq!(with(66_000).await.unwrap().headers()["x-rollway-error"], "headers_too_large");
    assert_eq!(direct.post("/v2/chat", HELLO).send().await.unwrap().status(), 404);
    assert_eq!(gateway.get("/status").await["calls"]["refused"], 2);
}

#[tokio::test]
async fn a_session_at_its_limit_of_calls_is_refused_and_others_go_on() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let (_tunnel, greedy) = gateway.tunnel(&gateway.session().await).await;
    let mut under_way = Vec::new();
    for _ in 0..256 {
        under_way.push((greedy.chat(HELLO), upstream.asked().await));
    }
    let refusal = greedy.chat(HELLO).await;
    assert_eq!(refusal.status(), 429);
    assert_eq!(refusal.headers()["x-rollway-error"], "too_many_calls");

    let other = gateway.session().await.chat(HELLO);
    upstream.asked().await.ok().await;
    assert_eq!(other.await.status(), 200);
    let (reply, asked) = under_way.pop().unwrap();
    asked.ok().await;
    reply.await;
    let again = greedy.chat(HELLO);
    upstream.asked().await.ok().await;
    assert_eq!(again.await.status(), 200);
}

#[tokio::test]
async fn nesting_that_creeps_past_forward_is_still_kept_from_the_trainer() {
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let session = gateway.session().await;
    let opened: String = (0..5000).map(|level| format!("[{level},")).collect();
    let deep = format!("{{\"a\":{opened}0{}}}", "]".repeat(5000));
    // First as text, so that the brackets are not new in the request that makes them count.
    for schema in [deep.replace(":[", ":\"[").replace("]}", "]\"}"), deep] {
        let tools =
            format!(r#"[{{"type":"function","function":{{"name":"f","parameters":{schema}}}}}]"#);
        let reply = session.chat(HELLO.replace("]}", &format!("],\"tools\":{tools}}}")));
        let answer = r#"{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}"#;
        upstream.asked().await.reply(200, "", answer).await;
        reply.await;
    }
    // Like a trainer's JSON reader, this one gives up on deep nesting.
    let trajectory = gateway.get(&format!("/trace/{}", session.id)).await;
    assert_eq!(trajectory["conversations"].as_array().unwrap().len(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn sessions_hold_no_descriptors_and_calls_are_recorded_when_sockets_have_taken_all() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    const FILES: u64 = 128;
    let mut upstream = Upstream::start().await;
    let gateway = Gateway::before(&upstream).await;
    let pid = Pid::from_raw(gateway.process.pid() as i32);
    prlimit(pid, Resource::Nofile, Rlimit { current: Some(FILES), maximum: Some(FILES) }).unwrap();
    let agent = client();
    for _ in 0..2 * FILES {
        let key = gateway.session().await.key;
        let reply =
            agent.post(format!("{}{CHAT}", gateway.url)).bearer_auth(key).body(HELLO).send();
        let (reply, ()) = tokio::join!(reply, async { upstream.asked().await.ok().await });
        assert_eq!(reply.unwrap().status(), 200);
    }

    let session = gateway.session().await;
    let (reply, asked) = (session.chat(HELLO), upstream.asked().await);
    // Longer than its log stays open for.
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    let mut flood = Vec::new();
    for _ in 0..FILES {
        flood.push(tokio::net::TcpStream::connect(&gateway.url["http://".len()..]).await.unwrap());
    }
    eventually(async || gateway.folder.read("log").find("open files is reached")).await;
    asked.ok().await;
    assert_eq!(reply.await.status(), 200);
}
