//! As much of Java's, Kotlin's and Groovy's syntax as it takes to find names, and calls with plain arguments.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex_lite::{Captures, Regex};

const LITERAL: &str = r#"(?s:""".*?""")|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"#;

/// Literals are matched too, since `"/**"` opens no comment.
static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let noise = r"//[^\n]*|(?s:/\*.*?\*/)|(?m:^[ \t]*import\s[^\n]*)";
    Regex::new(&format!("({LITERAL})|{noise}")).expect("it is valid")
});
static PARENTHESES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"{LITERAL}|(\w*)\s*\(|\)")).expect("it is valid"));
static STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""((?:[^"\\\n]|\\.)*)""#).expect("it is valid"));

/// A source file.
pub(super) struct Source {
    pub(super) path: PathBuf,
    /// The file's name without its extension, which is usually its class's.
    pub(super) name: String,
    /// Without comments and imports, and with each line in its place.
    pub(super) text: String,
}

/// A method's call, or an annotation.
pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) arguments: &'a str,
    /// Where in the text its name begins.
    pub(super) start: usize,
    /// Where in the text its closing parenthesis is.
    pub(super) end: usize,
}

impl Source {
    pub(super) fn is_one(path: &Path) -> bool {
        path.extension().is_some_and(|it| it == "java" || it == "kt" || it == "groovy")
    }

    pub(super) fn new(path: &Path, text: &str) -> Self {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Self { path: path.to_owned(), name, text: without_comments(text) }
    }

    /// The file and the line of a place in the text.
    pub(super) fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.path.display(), self.text[..offset].matches('\n').count() + 1)
    }

    /// In the order in which they begin, so a call comes before those in its arguments.
    pub(super) fn calls(&self) -> Vec<Call<'_>> {
        let (mut calls, mut open) = (Vec::new(), Vec::new());
        for found in PARENTHESES.captures_iter(&self.text) {
            let whole = found.get(0).expect("a match has its whole text");
            if let Some(name) = found.get(1) {
                open.push((name, whole.end()));
            } else if whole.as_str() == ")"
                && let Some((name, inside)) = open.pop()
            {
                let (arguments, end) = (self.text[inside..whole.start()].trim(), whole.start());
                calls.push(Call { name: name.as_str(), arguments, start: name.start(), end });
            }
        }
        calls.sort_by_key(|call| call.start);
        calls
    }
}

impl Call<'_> {
    /// The string literals among its arguments.
    pub(super) fn strings(&self) -> Vec<String> {
        let unescaped = |found: Captures<'_>| found[1].replace(r"\\", r"\");
        STRING.captures_iter(self.arguments).map(unescaped).collect()
    }

    /// Its arguments that are not string literals. Text that is joined to a literal is among them.
    pub(super) fn others(&self) -> Vec<String> {
        let rest = STRING.replace_all(self.arguments, "");
        rest.split(',').map(str::trim).filter(|it| !it.is_empty()).map(str::to_owned).collect()
    }
}

/// Also drops imports, which name classes that the code may not use.
pub(super) fn without_comments(text: &str) -> String {
    let keep = |found: &Captures<'_>| match found.get(1) {
        Some(literal) => literal.as_str().to_owned(),
        None => found[0].matches('\n').collect(),
    };
    NOISE.replace_all(text, keep).into_owned()
}
