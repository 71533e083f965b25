//! Compiles the tunnel's proto, with no `protoc`.

use std::path::Path;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["rollway/tunnel/v1/tunnel.proto"], ["proto"])?;
    let for_reflection = Path::new(&std::env::var("OUT_DIR")?).join("tunnel_descriptors.bin");
    std::fs::write(for_reflection, descriptors.encode_to_vec())?;
    tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(descriptors)?;
    Ok(())
}
