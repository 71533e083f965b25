//! The config file: its mistakes, and the ways that users save it.

use crate::harness::*;

const CHECK: [&str; 3] = ["check", "--config", "gw.toml"];

#[tokio::test]
async fn every_mistake_is_reported_at_once_with_its_line() {
    let config = r#"[upstream.engine]
url = "localhost:8000"
key_env = "UNSET_KEY"
concurency = 4
api_key = "sk-written-in-the-file"

[sidecar.a]
kind = "translate"
speaks = "chat"
next = "b"

[sidecar.b]
command = ["x", "{port}", "{next}"]
next = "a"

[sidecar.c]
kind = "mock"
token_gap_ms = "slow"

[[route]]
to = "nowhere"

[egres]
"#;
    let message = Folder::with_config(config).failure(&CHECK).await;
    let expected = [
        "gw.toml:2: `url`",
        "gw.toml:3: the key variable UNSET_KEY is not set",
        "gw.toml:4: unknown key `concurency`",
        "gw.toml:5: unknown key `api_key`",
        "gw.toml:10: `next` goes round in a cycle: a -> b -> a",
        "gw.toml:18: `token_gap_ms`",
        "gw.toml:21: no upstream or sidecar is named \"nowhere\"",
        "gw.toml:23: unknown table `egres`",
    ];
    assert_has(&message, &expected);
    assert_eq!(message.matches("gw.toml:").count(), expected.len(), "{message}");
    assert!(!message.contains("sk-written"));
}

#[tokio::test]
async fn a_config_that_leaves_the_first_hop_unclear_is_refused() {
    let two = format!("{MOCK}[sidecar.other]\nkind = \"mock\"\n");
    assert_has(&Folder::with_config(&two).failure(&CHECK).await, &["add a [[route]]"]);
    assert_has(&Folder::with_config("").failure(&CHECK).await, &["nothing to call"]);
    assert_has(&Folder::with_config("\n[upstream.a\n").failure(&CHECK).await, &["gw.toml:2:"]);
    assert_has(
        &Folder::with_config(MOCK).failure(&["check"]).await,
        &["--upstream URL or --config FILE"],
    );
}

#[tokio::test]
async fn a_config_from_windows_works_and_its_paths_start_from_its_folder() {
    let (folder, mut upstream) = (Folder::new(), Upstream::start().await);
    std::fs::create_dir(folder.path("conf")).unwrap();
    folder.write("conf/key", "sk-from-a-file-1\r\n");
    let config = format!(
        "\u{feff}\r\n[upstream.engine]\r\nurl = \"{}/v1/\"\r\nkey_file = \"key\"\r\n",
        upstream.url
    );
    folder.write("conf/gw.toml", config);
    let refuse = async {
        let asked = upstream.asked().await;
        assert_eq!(
            [&*asked.line, &asked.headers["authorization"]],
            ["GET /v1/models", "Bearer sk-from-a-file-1"]
        );
        asked.reply(401, "", "{}").await;
    };
    let (message, ()) =
        tokio::join!(folder.failure(&["check", "--config", "conf/gw.toml"]), refuse);
    assert_has(&message, &["engine", "it refuses the key"]);
}
