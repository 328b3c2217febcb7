//! The README and the pages under `docs/`, parsed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// One Markdown file.
#[derive(Debug, Default)]
pub struct Page {
    /// The file's name without `.md`.
    pub name: String,
    /// Where it is.
    pub path: PathBuf,
    /// Its fenced blocks, in order.
    pub blocks: Vec<Block>,
    /// The destination of each link and image.
    pub links: Vec<String>,
    /// The anchor of each heading.
    pub anchors: Vec<String>,
}

/// A fenced block.
#[derive(Debug, Default)]
pub struct Block {
    /// The first word after the fence.
    pub language: String,
    /// The line on which it opens.
    pub line: usize,
    /// What it holds.
    pub text: String,
    /// The file that the reader is to save it as: the paragraph before it ends in that name and a colon.
    pub file: Option<String>,
}

/// The README in `root`, and then the pages in its `docs`.
pub fn pages(root: &Path) -> io::Result<Vec<Page>> {
    let mut paths = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.sort();
    paths.into_iter().map(Page::read).collect()
}

impl Page {
    /// Parses a file.
    pub fn read(path: PathBuf) -> io::Result<Self> {
        let source = fs::read_to_string(&path)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut page = Self { name, path, ..Self::default() };
        let mut text = String::new();
        for (event, span) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(_)) => text.clear(),
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block::new(&source[..span.start], &source[span], &text));
                }
                _ => {}
            }
        }
        Ok(page)
    }
}

impl Block {
    fn new(before: &str, fenced: &str, text: &str) -> Self {
        let info = fenced.trim_start_matches(['`', ' ']);
        let named = before.trim_end().strip_suffix("`:").and_then(|rest| rest.rsplit('`').next());
        let is_file = |name: &&str| {
            [".yml", ".yaml", ".toml", ".properties", ".proto", ".rs"]
                .iter()
                .any(|it| name.ends_with(it))
        };
        Self {
            language: info.chars().take_while(char::is_ascii_alphabetic).collect(),
            line: before.matches('\n').count() + 1,
            text: text.into(),
            file: named.filter(is_file).map(String::from),
        }
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    heading.to_lowercase().replace(' ', "-").replace(|c| !kept(c), "")
}
