//! Text for a terminal. All of it is made inert on the way in, so the only codes are our colours.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};

use crate::cli::inert;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const ODD: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub struct Page {
    text: String,
    coloured: bool,
}

impl Page {
    pub fn print(mut out: impl Write + IsTerminal, fill: impl FnOnce(&mut Self)) -> io::Result<()> {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let coloured =
            out.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
        let mut page = Self { text: String::new(), coloured };
        fill(&mut page);
        out.write_all(page.text.as_bytes())
    }

    /// Adds to the current line.
    pub fn put(&mut self, style: Style, text: impl Display) -> &mut Self {
        let style = if self.coloured { style } else { PLAIN };
        let _ = write!(self.text, "{style}{}{style:#}", inert::line(&text.to_string()));
        self
    }

    pub fn end_line(&mut self) -> &mut Self {
        self.text.push('\n');
        self
    }

    /// Lines behind a bar, where none can pass for one of ours.
    pub fn quote<'a>(&mut self, style: Style, lines: impl IntoIterator<Item = &'a str>) {
        for line in lines {
            self.put(FAINT, "  │ ").put(style, line).end_line();
        }
    }

    /// Rows in aligned columns. The last cell of a row can be of any width.
    pub fn table<const N: usize>(&mut self, rows: &[[(Style, String); N]]) {
        let width = |text: &str| inert::line(text).chars().count();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| width(&row[column].1)).max().unwrap_or(0)
        });
        for row in rows {
            let mut gap = 0;
            for ((style, text), room) in row.iter().zip(widths) {
                if !text.is_empty() {
                    self.put(PLAIN, " ".repeat(std::mem::take(&mut gap))).put(*style, text);
                }
                gap += room - width(text) + 2;
            }
            self.end_line();
        }
    }
}
