//! The parser's events, adjusted where its YAML 1.2 differs from what Spring reads.

use std::iter::Peekable;

use granit_parser::{
    ErrorKind, Event, Marker, Parser, ScalarStyle, Span, StrInput, StructureStyle,
};

use crate::{ParseError, Position, Problem};

const LINE_ENDS: [char; 2] = ['\n', '\r'];

pub(super) struct Events<'a> {
    text: &'a str,
    parser: Peekable<Parser<'a, StrInput<'a>>>,
    /// How many `[` and `{` are open.
    flow_depth: usize,
    /// The offset of the `#` in `"value"# comment`, if that is why parsing failed.
    pub(super) crowded_comment: Option<usize>,
}

impl<'a> Events<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        // Both block scalar options follow libyaml, and so Spring.
        let options = granit_parser::options! {
            emit_anchor_events: true,
            block_scalar_eof_without_line_feed: true,
            block_scalar_indent_at_least_one: true,
        };
        let parser = Parser::new_from_str_with_options(text, options).peekable();
        Self { text, parser, flow_depth: 0, crowded_comment: None }
    }

    /// The next event, and where Spring would say that it starts.
    pub(super) fn next(&mut self) -> Result<(Event<'a>, Position), ParseError> {
        let next =
            self.parser.next().ok_or_else(|| Problem::syntax("the file ends too soon").at(None))?;
        let (event, span) = next.map_err(|error| {
            if matches!(error.kind(), ErrorKind::CommentNotSeparated) {
                self.crowded_comment = error.marker().byte_offset();
            }
            Problem::Syntax(error.info()).at(position_of(*error.marker()))
        })?;
        let position = self.start_of(&event, span);
        if self.flow_depth == 0 && self.is_indented_by_tab(&event, span) {
            return Err(Problem::syntax("a tab is used to indent; use spaces").at(position));
        }
        match event {
            Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                self.flow_depth +=
                    usize::from(self.flow_depth > 0 || matches!(style, StructureStyle::Flow));
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                self.flow_depth = self.flow_depth.saturating_sub(1)
            }
            _ => {}
        }
        Ok((event, position))
    }

    /// The parser lets some such tabs pass and gives them no width, which would put a key under the wrong parent.
    fn is_indented_by_tab(&self, event: &Event<'_>, span: Span) -> bool {
        let is_text = event
            .scalar()
            .is_some_and(|(_, style)| style.is_omitted() || style.block_syntax().is_some());
        let before = self.before(span.start);
        let (earlier, blanks) = before.split_at(before.trim_end_matches([' ', '\t']).len());
        event.is_node()
            && !is_text
            && blanks.contains('\t')
            && (earlier.is_empty() || earlier.ends_with(LINE_ENDS))
    }

    /// A node starts at its anchor or tag, or else at its first indicator or character.
    fn start_of(&mut self, event: &Event<'_>, span: Span) -> Position {
        let anchor = self.parser.next_if(|next| matches!(next, Ok((Event::Anchor { .. }, _))));
        let anchor = anchor.and_then(Result::ok).map(|(_, span)| span.start);
        if let Some(first) =
            [anchor, span.tag_start()].into_iter().flatten().min_by_key(Marker::index)
        {
            return position_of(first);
        }
        match event.scalar().map(|(_, style)| style) {
            Some(style) if style.is_omitted() => self.after_indicator(span.end),
            Some(style) => self.block_header(style, span.start).unwrap_or(position_of(span.start)),
            None => position_of(span.start),
        }
    }

    /// An omitted value starts just after its `:` or `-`. The parser marks the `:`, or the end of the `-`'s line.
    fn after_indicator(&self, marker: Marker) -> Position {
        let (before, Position { line, mut column }) = (self.before(marker), position_of(marker));
        if self.text[before.len()..].starts_with(':') {
            column += 1;
        } else if self.flow_depth == 0 {
            column =
                column_after(last_line(before).split('#').next().unwrap_or_default().trim_end());
        }
        Position { line, column }
    }

    /// The place of the `|` or `>` of a block scalar whose text begins at `content`.
    fn block_header(&self, style: ScalarStyle, content: Marker) -> Option<Position> {
        let (distance, before) =
            (style.block_syntax()?.header_bytes_before_span as usize, self.before(content));
        let (before, header) = before.split_at_checked(before.len().checked_sub(distance)?)?;
        let line = (content.line() - header.matches('\n').count()) as u32;
        Some(Position { line, column: column_after(last_line(before)) })
    }

    fn before(&self, marker: Marker) -> &'a str {
        marker.byte_offset().and_then(|offset| self.text.get(..offset)).unwrap_or_default()
    }
}

fn position_of(marker: Marker) -> Position {
    Position { line: marker.line() as u32, column: marker.col() as u32 + 1 }
}

fn last_line(text: &str) -> &str {
    text.rsplit(LINE_ENDS).next().unwrap_or_default()
}

fn column_after(line: &str) -> u32 {
    line.chars().count() as u32 + 1
}
