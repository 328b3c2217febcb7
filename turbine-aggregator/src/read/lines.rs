//! Cuts a body into lines of bounded length, however it arrives.

use std::io::BufRead;

use muster_proto::turbine::{Problem, ProblemKind};

use crate::reading::problem;

/// A Hystrix record takes under 2 KiB.
const MAX_LINE_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// Calls `each` for every line that `chunk` completes, trimmed.
    pub(super) fn push(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&[u8]),
    ) -> Result<(), Problem> {
        while !chunk.is_empty() {
            let whole = chunk;
            // Unlike a loop over the bytes, this searches a word or more at a time.
            let piece = &whole[..chunk.skip_until(b'\n').expect("a slice can always be read")];
            if self.unfinished.len() + piece.len() > MAX_LINE_BYTES {
                let message = format!("it sent a line of over {} KiB", MAX_LINE_BYTES / 1024);
                return Err(problem(ProblemKind::OverLimit, message));
            }
            if !piece.ends_with(b"\n") {
                self.unfinished.extend_from_slice(piece);
            } else if self.unfinished.is_empty() {
                each(piece.trim_ascii());
            } else {
                self.unfinished.extend_from_slice(piece);
                each(self.unfinished.trim_ascii());
                self.unfinished.clear();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_same_lines_wherever_the_body_is_cut() {
        let body = b"data: one\r\n\nping: \ndata: two\nunfinished";
        for size in 1..=body.len() {
            let (mut lines, mut found) = (Lines::default(), Vec::new());
            for chunk in body.chunks(size) {
                lines.push(chunk, |line| found.push(line.escape_ascii().to_string())).unwrap();
            }
            assert_eq!(found, ["data: one", "", "ping:", "data: two"], "in chunks of {size}");
        }
    }
}
