use rollway::{Address, Config, Options, Service};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let data = tempfile::tempdir()?;
    let config = Config::parse("[sidecar.model]\nkind = 'mock'", "embedded.toml".as_ref())?;
    let mut options = Options::default();
    (options.listen, options.control) = (Address::loopback(0), Address::loopback(0));
    let gateway = Service::start(config, data.path(), &options).await?;

    // From here on it is the control API, as for any trainer.
    #[allow(deprecated, reason = "reqwest is built here with no TLS provider of its own")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let http = reqwest::Client::builder().no_proxy().build()?;
    let send = async |request: reqwest::RequestBuilder, key: &str| {
        let reply = request.bearer_auth(key).send().await?.error_for_status()?;
        anyhow::Ok(serde_json::from_slice::<Value>(&reply.bytes().await?)?)
    };
    let (control, token) = (gateway.control_url(), gateway.admin_token());
    let session =
        send(http.post(format!("{control}/sessions")).body(r#"{"id":"a"}"#), token).await?;

    let chat = json!({"model": "m", "messages": [{"role": "user", "content": "Hello."}]});
    let call = http.post(format!("{}/v1/chat/completions", gateway.url())).body(chat.to_string());
    send(call, session["key"].as_str().unwrap_or_default()).await?;

    send(http.post(format!("{control}/sessions/a/finish")).body(r#"{"reward":1}"#), token).await?;
    let page = send(http.get(format!("{control}/trace")), token).await?;
    let messages = &page["trajectories"][0]["conversations"][0]["messages"];
    assert_eq!(messages[1]["content"], "You said: Hello.");
    println!("{messages:#}");

    gateway.stop(std::future::pending::<()>()).await
}
