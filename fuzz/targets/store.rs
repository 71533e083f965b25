//! The request differencing, the log reader and the cursor.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use libfuzzer_sys::fuzz_target;
use rollway_rollout::{Cursor, KeyHash, NewSession, Outcome, Reply, Session, Store};

struct Rig {
    store: Store,
    session: Session,
    log: PathBuf,
    _folder: tempfile::TempDir,
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let session = store.create(NewSession::default(), KeyHash([0; 32])).unwrap();
    let log = folder.path().join(format!("logs/{}.log", session.number()));
    Rig { store, session, log, _folder: folder }
});

fuzz_target!(|input: &[u8]| {
    match input.split_first() {
        Some((0..128, edits)) => _ = differencing(Unstructured::new(edits)),
        Some((128..240, records)) => any_records(records),
        Some((_, text)) => cursor(&String::from_utf8_lossy(text)),
        None => {}
    }
});

/// Each request is an earlier one with edits. All come back, and a torn log gives the first few.
fn differencing(mut input: Unstructured) -> Result<()> {
    let Rig { store, session, log: path, .. } = &*RIG;
    fs::write(path, "").unwrap();
    let mut log = store.open_log(session).unwrap().1;
    let (torn_at, mut sent) = (input.arbitrary::<u16>()?, Vec::<Vec<u8>>::new());
    while !input.is_empty() && sent.len() < 12 {
        let mut body = input.choose(&sent).cloned().unwrap_or_default();
        for _ in 0..input.int_in_range(0..=4)? {
            let start = input.int_in_range(0..=body.len())?;
            let end = input.int_in_range(start..=body.len().min(start + 255))?;
            body.splice(start..end, text(input.arbitrary()?, input.int_in_range(0..=3000)?));
        }
        let call = log.draft(body.clone().into()).begin("r", "POST", "/p").unwrap();
        log.end(call, Reply::empty(Outcome::Ok), [0, 0]).unwrap();
        sent.push(body);
        if input.ratio(1, 8)? {
            drop(log);
            log = store.open_log(session).unwrap().1;
        }
    }
    let requests = || -> Vec<Vec<u8>> {
        store.calls(session).unwrap().iter().map(|call| call.request.to_bytes().into()).collect()
    };
    assert!(requests() == sent, "a request did not come back byte for byte");
    let whole = fs::read(path).unwrap();
    fs::write(path, &whole[..usize::from(torn_at).min(whole.len())]).unwrap();
    assert!(sent.starts_with(&requests()), "a torn log gave what was never sent");
    Ok(())
}

/// Noise, or for a small seed a short pattern that repeats.
fn text(seed: u8, len: usize) -> impl Iterator<Item = u8> {
    let period = if seed < 64 { usize::from(seed) + 1 } else { usize::MAX };
    (0..len).map(move |at| {
        let mixed = ((at % period) as u64 + (u64::from(seed) << 12)).pow(2);
        (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8
    })
}

/// Any records, under checksums that hold. A log that a writer takes up can then be read.
fn any_records(mut input: &[u8]) {
    let Rig { store, session, log: path, .. } = &*RIG;
    let mut log = Vec::new();
    while let Some((payload, rest)) =
        input.split_first().and_then(|(len, rest)| rest.split_at_checked((*len).into()))
    {
        let len = (payload.len() as u32).to_le_bytes();
        log.extend(len);
        log.extend(crc32fast::hash(&len).to_le_bytes());
        log.extend(crc32fast::hash(payload).to_le_bytes());
        log.extend(payload);
        input = rest;
    }
    fs::write(path, [&log, input].concat()).unwrap();
    if let Ok(before) = store.calls(session) {
        let (_, writer) = store.open_log(session).expect("a log that can be read can be resumed");
        let after = store.calls(session).expect("resuming damaged the log");
        assert!(before.len() <= after.len() && after.len() as u64 == writer.begun());
    }
}

fn cursor(text: &str) {
    if let Ok(cursor) = text.parse::<Cursor>() {
        assert_eq!(cursor.to_string().parse::<Cursor>().unwrap(), cursor);
    }
}
