//! `[export]`: each ended trajectory is shipped once, and nothing is freed before that.

use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::trace::publish_damaged_turn;

const KEY_ID: &str = "PLACEHOLDER0KEY0ID";
const SECRET: &str = "placeholder/secret+0123456789";

fn to_folder(more: &str) -> Folder {
    Folder::with_config(&format!("{MOCK}[export]\nurl = \"out\"\n{more}"))
}

fn to_bucket(endpoint: &str, more: &str) -> Folder {
    let export = format!("url = \"s3://bucket/pre/\"\nendpoint = \"{endpoint}\"\n{more}");
    let folder = Folder::with_config(&format!("{MOCK}[export]\n{export}"));
    folder.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", &format!("{SECRET}\n"))
}

async fn roll(gateway: &Gateway, ids: &[&str]) {
    for id in ids {
        let session = gateway.session_with(json!({"id": id})).await;
        session.chat(HELLO).await.bytes().await.unwrap();
        gateway.finish(&session, json!({"reward": 1})).await;
    }
}

async fn acknowledge_all(gateway: &Gateway) -> Value {
    let page = gateway.get("/trace?view=calls").await;
    let path = format!("/trace?through={}", page["next"].as_str().unwrap());
    gateway.ask(Method::DELETE, &path, json!({})).await.1["deleted"].take()
}

async fn stop(gateway: &mut Gateway) -> bool {
    gateway.process.signal(Signal::TERM);
    gateway.process.wait().await.success()
}

fn shipped(folder: &Folder, view: &str) -> Vec<String> {
    column(&folder.path("out").join(view), "session")
}

fn files_in(folder: &Folder, name: &str) -> usize {
    std::fs::read_dir(folder.path(name)).unwrap().count()
}

#[tokio::test]
async fn a_batch_waits_for_its_time_and_sigterm_flushes_it() {
    let mut gateway = Gateway::start(to_folder("interval_s = 3600"), &[]).await;
    roll(&gateway, &["a", "b"]).await;
    assert_eq!(gateway.get("/status").await["export"]["pending"], 2);
    assert!(stop(&mut gateway).await);
    for view in ["conversations", "calls", "samples"] {
        assert_eq!(shipped(&gateway.folder, view), ["a", "b"]);
    }
    assert_eq!(files_in(&gateway.folder, "out/calls"), 1);
}

#[tokio::test]
async fn an_outage_delays_the_export_and_what_is_acknowledged_meanwhile_is_kept_for_it() {
    let folder = to_folder("interval_s = 0\nflush_timeout_s = 0.1");
    // The first view can be written, and the second cannot.
    std::fs::create_dir(folder.path("out")).unwrap();
    folder.write("out/calls", "in the way");
    let mut gateway = Gateway::start(folder.clone(), &[]).await;
    roll(&gateway, &["deleted", "a", "b"]).await;
    gateway.status_until(|status| status["export"]["last_error"].is_string()).await;
    assert_eq!(gateway.ask(Method::DELETE, "/sessions/deleted", json!({})).await.0, 200);
    assert_eq!(acknowledge_all(&gateway).await, 2);
    // The id is free again, though its first session is still kept.
    roll(&gateway, &["a"]).await;
    assert_eq!(acknowledge_all(&gateway).await, 1);
    let export = &gateway.get("/status").await["export"];
    assert_eq!([&export["pending"], &export["held"]], [3, 3]);
    assert!(!stop(&mut gateway).await);
    assert_has(&folder.read("log"), &["did not finish", "out/calls", "lacks (3)"]);

    std::fs::remove_file(folder.path("out/calls")).unwrap();
    gateway.restart().await;
    assert_eq!(gateway.get("/trace").await["trajectories"], json!([]));
    let done = |export: &Value| export["pending"] == 0 && export["last_success"].is_string();
    gateway.status_until(|status| done(&status["export"])).await;
    eventually(async || (files_in(&folder, "data/logs") == 0).then_some(())).await;
    for view in ["conversations", "calls"] {
        assert_eq!(shipped(&folder, view), ["a", "a", "b"]);
    }
}

#[tokio::test]
async fn a_damaged_session_is_left_out_and_kept_and_the_rest_go_on() {
    let mut gateway = Gateway::start(to_folder("interval_s = 3600"), &[]).await;
    let folder = gateway.folder.clone();
    roll(&gateway, &["log", "a"]).await;
    publish_damaged_turn(&folder, "turn");
    assert_eq!(acknowledge_all(&gateway).await, 3);
    folder.write("data/logs/1.log", "not what was written here");
    assert!(!stop(&mut gateway).await);
    assert_has(&folder.read("log"), &["\"log\" is damaged", "lacks session \"turn\""]);
    assert_eq!(shipped(&folder, "calls"), ["a", "turn"]);
    assert_eq!(shipped(&folder, "samples"), ["a"]);

    gateway.restart().await;
    assert_eq!(files_in(&folder, "data/logs"), 2);
    gateway.ask(Method::DELETE, "/sessions/turn", json!({})).await;
    let export = &gateway.get("/status").await["export"];
    assert_eq!([&export["held"], &export["left_out"][0]["session"]], [&json!(1), &json!("log")]);
    assert!(stop(&mut gateway).await);
}

#[tokio::test]
async fn runs_that_share_a_data_folder_each_leave_their_rollout_once() {
    let folder = to_folder("views = [\"atif\"]");
    std::fs::create_dir(folder.path("sub")).unwrap();
    let ids = ["0", "1", "2", "3", "4", "5"];
    let configs = ["gw.toml", "sub/../gw.toml"].into_iter().cycle();
    let runs = ids.into_iter().zip(configs).map(async |(id, config)| {
        folder.lines(&["run", "--config", config, "--session", id, "--", "true"]).await
    });
    futures_util::future::join_all(runs).await;
    assert_eq!(shipped(&folder, "atif"), ids);
    assert_eq!(files_in(&folder, "out"), 1);
}

#[tokio::test]
async fn a_start_with_no_export_keeps_only_what_the_last_one_lacks_for_the_next() {
    for next in ["out", "elsewhere"] {
        let mut gateway = Gateway::start(to_folder("interval_s = 3600"), &[]).await;
        let folder = gateway.folder.clone();
        roll(&gateway, &["owed"]).await;
        folder.write("gw.toml", MOCK);
        for id in ["later", "last"] {
            gateway.kill().await;
            gateway.restart().await;
            roll(&gateway, &[id]).await;
        }
        assert_has(&folder.read("log"), &["out lacks some trajectories"]);
        assert_eq!(acknowledge_all(&gateway).await, 3);
        assert_eq!(files_in(&folder, "data/logs"), 1);

        gateway.kill().await;
        folder.write("gw.toml", format!("{MOCK}[export]\nurl = \"{next}\""));
        gateway.restart().await;
        assert!(stop(&mut gateway).await);
        assert_eq!(column(&folder.path(next).join("calls"), "session"), ["owed"]);
        assert_eq!(files_in(&folder, "data/logs"), 0);
    }
}

#[tokio::test]
async fn an_upload_that_was_never_answered_is_repeated_with_the_same_name_and_bytes() {
    let mut bucket = Upstream::start().await;
    let folder = to_bucket(&bucket.url, "interval_s = 0\nviews = [\"calls\"]");
    let mut gateway = Gateway::start(folder, &[]).await;
    roll(&gateway, &["a"]).await;
    let first = bucket.asked().await;
    assert_has(&first.line, &["PUT /bucket/pre/calls/", ".parquet"]);
    roll(&gateway, &["b"]).await;
    gateway.kill().await;
    gateway.restart().await;
    let again = bucket.asked().await;
    assert_eq!((&again.line, &again.body), (&first.line, &first.body));
    again.reply(200, "etag: \"1\"\r\n", "").await;

    let refused = bucket.asked().await;
    assert_ne!(refused.line, first.line);
    let echo = format!("<Error><Message>no {KEY_ID}</Message><Token>a-role's</Token></Error>");
    refused.reply(403, "", echo).await;
    let status = gateway.status_until(|status| status["export"]["last_error"].is_string()).await;
    let shown = status.to_string() + &gateway.folder.read("log");
    assert_has(&shown, &["403", "no [redacted]"]);
    assert!(!shown.contains(KEY_ID) && !shown.contains("a-role's"), "{shown}");
}

#[tokio::test]
async fn an_unreachable_bucket_fails_a_check_and_a_run_whose_agent_has_no_credentials() {
    let (_held, nowhere) = dead_port();
    let folder = to_bucket(&nowhere, "flush_timeout_s = 0.1").env("AWS_SESSION_TOKEN", "abc");
    assert_has(&folder.failure(&["check", "--config", "gw.toml"]).await, &["export:", &nowhere]);
    let run = folder.run(&["run", "--config", "gw.toml", "--", "env"]).await;
    assert!(!run.status.success());
    assert_has(&stderr(&run), &["export to s3://bucket/pre did not finish"]);
    assert!(stdout(&run).contains("ROLLWAY_URL") && !stdout(&run).contains("AWS_"));
}

#[tokio::test]
async fn uploads_go_by_the_egress_settings() {
    let (bucket, mut proxy) = (Upstream::start().await, Upstream::start().await);
    let folder = to_bucket(&bucket.url, &format!("[egress]\nproxy = \"{}\"", proxy.url));
    let _check = folder.start(&["check", "--config", "gw.toml"]);
    assert_has(&proxy.asked().await.line, &[&format!("PUT {}/bucket/pre/", bucket.url)]);
    assert!(!bucket.was_asked());

    // Were it not blocked, the name would go to our proxy and no further.
    let egress = format!("[egress]\noffline = true\nproxy = \"{}\"", proxy.url);
    let offline = to_bucket("http://bucket.test", &egress);
    assert_has(&offline.failure(&["check", "--config", "gw.toml"]).await, &["blocked", "offline"]);
}

#[tokio::test]
async fn a_wrong_export_table_names_its_mistake() {
    let (_held, nowhere) = dead_port();
    for (table, message) in [
        ("url = \"gs://bucket\"", "s3://bucket/prefix or a folder"),
        ("url = \"s3://id:secret@bucket\"", "s3://bucket/prefix or a folder"),
        ("url = \"out\"\nviews = []", "at least one view"),
        ("url = \"out\"\nviews = [\"sample\"]", "samples"),
        ("url = \"out\"\nbatch_mb = 0", "batch_mb"),
        ("url = \"out\"", "starts with s3://"),
        ("", "missing key `url`"),
    ] {
        let config = format!("{MOCK}[export]\nendpoint = \"{nowhere}\"\n{table}");
        let failure = Folder::with_config(&config).failure(&["check", "--config", "gw.toml"]).await;
        assert_has(&failure, &["gw.toml:", message]);
    }
    // The second mistake makes sure that a config with no credentials is never started.
    let export = format!("[export]\nurl = \"s3://b\"\nendpoint = \"{nowhere}\"\n");
    let folder = Folder::with_config(&format!("{MOCK}{export}[unknown]"));
    let failure = folder.failure(&["check", "--config", "gw.toml"]).await;
    assert_has(&failure, &["no credentials", "AWS_ACCESS_KEY_ID"]);
}
