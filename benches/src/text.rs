//! Seeded text that looks like the code in an agent's tool results.

use std::fmt::Write;
use std::sync::LazyLock;

use fastrand::Rng;

pub static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "account active address align array batch block buffer build cache cell channel check child \
     class client column commit config count cursor data date debug depth device draft edge empty \
     entry error event field file filter flag folder format frame graph group handle header image \
     index input item job key label layer length level limit line link list load lock map match \
     merge message method mode module name node number object offset option order output owner \
     packet page parent parse path point price query queue range read record region report \
     request result retry route row rule scale schema scope search size slot source stack state \
     status store stream string table target task text thread time total tree type user value \
     version view weight width window worker write"
        .split(' ')
        .collect()
});

const NON_ASCII: [&str; 6] = ["größer", "déjà vu", "→", "読み込み", "ошибка", "✅"];

/// Whole lines, about `bytes` long once JSON has escaped them.
pub fn code(rng: &mut Rng, bytes: usize) -> String {
    let mut text = String::with_capacity(bytes + 100);
    let mut escapes = 0;
    while text.len() + escapes < bytes {
        let start = text.len();
        let [a, b, c, d, e] = std::array::from_fn(|_| WORDS[rng.usize(..WORDS.len())]);
        let number = rng.u32(..10_000);
        let foreign = NON_ASCII[rng.usize(..NON_ASCII.len())];
        match rng.u8(..10) {
            0 => writeln!(text, "\ndef {a}_{b}({c}, {d}_{e}={number}):"),
            1 | 2 => writeln!(text, "    {a}_{b} = self.{c}.{d}({e}, {number})"),
            3 | 4 => writeln!(text, "    if {a}[\"{b}\"] > {number} and not {c}.{d}_{e}:"),
            5 => writeln!(text, "        raise ValueError(f\"{a} {b} has no {c}: {{{d}}}\\n\")"),
            6 => writeln!(text, "    # The {a} of each {b} is its {c} {d} ({foreign})"),
            7 => writeln!(text, "    for {a} in {b}.{c}_{d}('{e}'):"),
            _ => writeln!(text, "        return {a}.{b}({c}_{d}, {e})"),
        }
        .expect("a String takes any write");
        escapes += text[start..].matches(['\n', '"', '\\']).count();
    }
    text
}
