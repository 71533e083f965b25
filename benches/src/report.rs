//! The figures of one run, and rollway's targets against them, as Markdown tables.

use crate::contender::Contender::{self, Nginx, Rllm, Rollway, RollwayTunnel};
use crate::measure::Figures;
use crate::name;
use crate::trainer::Pull;
use crate::workload::Workload::{self, Agent, Paced, Responses, Small, Tito, Translate};

pub struct Row {
    pub workload: Workload,
    pub contender: Contender,
    pub figures: Figures,
}

pub fn tables(rows: &[Row]) -> String {
    let run = Run(rows);
    let head = "Workload|Contender|CPU µs/call|Rounds|× fastest peer|Calls a round|Calls/s|p50 ms|\
                p99 ms|Peak MiB|Disk MB|Sent MB";
    let mut text = table(head, rows.iter().map(|row| run.line(row)).collect());
    let targets = run.targets();
    if !targets.is_empty() {
        text += &table("Workload|Ratio|Of|Measured|At most|Target", targets);
    }
    let growth = run.growth();
    if !growth.is_empty() {
        let head = "Workload|Sessions × calls|Streams at once|CPU ns/byte sent|Last request KiB|KiB/session";
        text += &table(head, growth);
    }
    let pulls = run.of(Tito, Rollway).map_or(&[][..], |tito| &tito.pulls);
    if let [alone, ..] = pulls {
        let line = |pull: &Pull| {
            let (format, p99) = (pull.format.unwrap_or("none"), pull.p99.as_secs_f64());
            let (pulled, ratio) = (pull.bytes_per_second / 1e6, p99 / alone.p99.as_secs_f64());
            format!("tito|{format}|{pulled:.0}|{:.1}|{ratio:.2}", p99 * 1e3)
        };
        text +=
            &table("Workload|Trainer|Pulled MB/s|p99 ms|× alone", pulls.iter().map(line).collect());
    }
    text
}

struct Run<'a>(&'a [Row]);

impl Run<'_> {
    fn of(&self, workload: Workload, contender: Contender) -> Option<&Figures> {
        let row = self.0.iter().find(|row| row.workload == workload && row.contender == contender);
        row.map(|row| &row.figures)
    }

    fn fastest_peer(&self, workload: Workload) -> Option<&Figures> {
        let peers = self.0.iter().filter(|row| row.workload == workload && row.contender.is_peer());
        peers.map(|row| &row.figures).min_by(|a, b| a.round.cpu_us.total_cmp(&b.round.cpu_us))
    }

    fn line(&self, Row { workload, contender, figures }: &Row) -> String {
        let Figures { round, cpu_range_us: (least, most), .. } = figures;
        let peer = self.fastest_peer(*workload);
        let ratio = peer.map(|peer| format!("{:.2}", round.cpu_us / peer.round.cpu_us));
        format!(
            "{}|{}|{:.0}|{least:.0}–{most:.0}|{}|{}|{:.0}|{:.1}|{:.1}|{:.0}|{:.1}|{:.1}",
            name(*workload),
            name(*contender),
            round.cpu_us,
            ratio.unwrap_or_default(),
            round.calls,
            round.calls_per_second,
            round.p50.as_secs_f64() * 1e3,
            round.p99.as_secs_f64() * 1e3,
            mebibytes(figures),
            figures.disk_bytes as f64 / 1e6,
            figures.sent_bytes as f64 / 1e6,
        )
    }

    /// rollway's large workloads, beside those that they enlarge.
    fn growth(&self) -> Vec<String> {
        let shown = |row: &&Row| row.workload.is_large() || matches!(row.workload, Agent | Tito);
        let rows = self.0.iter().filter(|row| row.contender == Rollway).filter(shown);
        let lines = rows.map(|Row { workload, figures, .. }| {
            let shape = workload.shape();
            format!(
                "{}|{} × {}|{}|{:.2}|{}|{}",
                name(*workload),
                shape.sessions,
                shape.turns,
                figures.most_streams_at_once,
                figures.round.cpu_us * 1e3 / figures.round.bytes_per_call as f64,
                figures.largest_request >> 10,
                ((figures.peak_bytes - figures.idle_bytes) / shape.sessions as u64) >> 10,
            )
        });
        lines.collect()
    }

    /// A line for each target whose two sides were both measured in this run.
    fn targets(&self) -> Vec<String> {
        let cpu = |figures: Option<&Figures>| figures.map(|figures| figures.round.cpu_us);
        let ours = |workload| cpu(self.of(workload, Rollway));
        let peer = |workload| cpu(self.fastest_peer(workload));
        let to_peer = |workload, limit| {
            (workload, "CPU to the fastest peer's", ours(workload).zip(peer(workload)), limit)
        };
        let agent = self.of(Agent, Rollway);
        let memory = agent.map(mebibytes).zip(self.fastest_peer(Agent).map(mebibytes));
        let disk =
            agent.map(|agent| (agent.disk_bytes as f64 / 1e6, agent.sent_bytes as f64 / 1e6));
        let tunnelled = cpu(self.of(Agent, RollwayTunnel)).zip(peer(Agent));
        let turns = self.of(Tito, Rollway).and_then(|tito| tito.turn_cpu_us);
        let targets = [
            to_peer(Small, 0.5),
            to_peer(Agent, 1.0 / 3.0),
            (Agent, "Memory to the fastest peer's", memory, 0.5),
            (Agent, "Disk to bytes sent", disk, 0.05),
            (Agent, "CPU with tunnels to the fastest peer's", tunnelled, 1.0),
            to_peer(Translate, 0.25),
            to_peer(Responses, 0.25),
            (Tito, "CPU to rllm's on agent", ours(Tito).zip(cpu(self.of(Agent, Rllm))), 0.1),
            (Tito, "CPU of turn 60 to turn 5", turns.map(|(early, last)| (last, early)), 3.0),
            to_peer(Paced, 1.0),
            (Paced, "CPU to nginx's", ours(Paced).zip(cpu(self.of(Paced, Nginx))), 1.25),
        ];
        let lines = targets.into_iter().filter_map(|(workload, what, sides, limit)| {
            let (a, b) = sides?;
            let verdict = if a / b <= limit { "met" } else { "MISSED" };
            Some(format!(
                "{}|{what}|{a:.0} / {b:.0}|{:.3}|{limit:.3}|{verdict}",
                name(workload),
                a / b
            ))
        });
        lines.collect()
    }
}

fn mebibytes(figures: &Figures) -> f64 {
    figures.peak_bytes as f64 / f64::from(1 << 20)
}

/// Lines up cells that `|` separates: two columns of names, then numbers.
fn table(head: &str, lines: Vec<String>) -> String {
    let lines = [head].into_iter().chain(lines.iter().map(String::as_str));
    let rows: Vec<Vec<&str>> = lines.map(|line| line.split('|').collect()).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut text = String::from("\n");
    for (number, row) in rows.iter().enumerate() {
        for (column, cell) in row.iter().enumerate() {
            let width = width(column);
            text += &if column < 2 {
                format!("| {cell:width$} ")
            } else {
                format!("| {cell:>width$} ")
            };
        }
        text += "|\n";
        if number == 0 {
            for column in 0..row.len() {
                text += &format!(
                    "|{}{}",
                    "-".repeat(width(column) + 1),
                    if column < 2 { '-' } else { ':' }
                );
            }
            text += "|\n";
        }
    }
    text
}
