//! Seeded repositories. Names come from small pools, so that files, keys and profiles collide.

use fastrand::Rng;

use super::{HELLO_CIPHER, scenario::Scenario};

const FOLDERS: &[&str] = &["", "", "", "cfg/", "shop/", "team-a/", "team-b/", "unsearched/"];
const NAMES: &[&str] = &["application", "application", "shop", "shop", "stock"];
const SUFFIXES: &[&str] = &["", "", "", "-dev", "-eu", "-db", "-default"];
const EXTENSIONS: &[&str] = &["yml", "yml", "yml", "yaml", "properties"];
const APPLICATIONS: &[&str] = &["shop", "shop", "stock", "shop,stock", "stock,shop"];
const PROFILES: &[&str] = &["default", "dev", "eu", "dev,eu", "eu,dev", "db,dev,eu", "default,dev"];
const CONDITIONS: &[&str] =
    &["dev", "eu", "db", "!dev", "dev & eu", "dev | db", "dev, eu", "!(eu & db)", "default"];
const STEERING: &[(&str, &str)] = &[
    ("spring.profiles.group.dev", "db"),
    ("spring.profiles.group.eu", "db,dev"),
    ("spring.profiles.include", "db"),
    ("spring.profiles.include", "eu,db"),
    ("spring.config.import", "extra.yml"),
    ("spring.config.import", "optional:extra.yml,more/extra.properties"),
];
const IMPORTED: &[&str] = &["extra.yml", "extra-dev.yml", "cfg/extra.yml", "more/extra.properties"];
const KEYS: &[&str] = &["a", "b", "c", "a.b", "pool", "max-size", "maxSize", "url", "Z_9"];
const PROPERTY_KEYS: &[&str] = &[
    "a",
    "a.b",
    "a.b.c",
    "b[0]",
    "b[1]",
    "b[1].c",
    "c[]",
    "pool.max-size",
    "url",
    "m[x.y]",
    r"two\ words",
    r"caf\u00e9",
];
const SEPARATORS: &[&str] = &["=", " = ", ":", ": ", " ", "\t=\t"];
const PLACEHOLDERS: &[&str] = &[
    "${url}",
    "${pool.max-size:8}",
    "${absent}",
    "${absent:}",
    "${absent:${shop.region}}",
    "x-${shop.region}-${absent:y}",
    r"\${url}",
    "${shop.${absent:region}}",
    "$",
    "${",
];
const PROPERTY_VALUES: &[&str] = &[
    "",
    "text",
    "007",
    "true",
    "one, two",
    "trailing  ",
    "\"quoted\"",
    "a=b:c",
    "# no comment",
    r"tab\there",
    r"\u4e2d\u6587",
    r"back\\slash",
    "goes \\\n    on",
    r"two\nlines",
    HELLO_CIPHER,
];
const SCALARS: &[&str] = &[
    "text",
    "two words",
    "true",
    "No",
    "OFF",
    "y",
    "~",
    "null",
    "0",
    "-12",
    "+12",
    "1_000",
    "0x1F",
    "0b101",
    "0755",
    "089",
    "22:22",
    "08:30",
    "1.10",
    "1.",
    ".5",
    "1e3",
    "1e7",
    "0.0001",
    "-.inf",
    ".NaN",
    "1.2.3",
    "2024-01-31",
    "12345678901234567890123",
    "4294967296",
    "''",
    "'007'",
    "'no'",
    "'it''s'",
    "' padded '",
    r#""tab\there""#,
    r#""two\nlines""#,
    "'a: b'",
    "'#hash'",
    "'*star'",
    "'- dash'",
    "'[x]'",
    "café",
    "中文",
    "😀",
    "[]",
    "{}",
    "!!str 12",
    "!!float 3",
    "'http://localhost:80/a?b=c&d'",
    "a long line of plain words that an emitter may well decide to fold once it passes eighty columns",
];

/// The repository for `seed`, on the branch `seed-N`.
pub(super) fn scenario(seed: u64) -> Scenario {
    let mut author = Author(Rng::with_seed(seed));
    let mut scenario = Scenario { branch: format!("seed-{seed}"), ..Scenario::default() };
    for _ in 0..author.0.usize(3..12) {
        let [folder, name, suffix, extension] =
            [FOLDERS, NAMES, SUFFIXES, EXTENSIONS].map(|pool| author.pick(pool));
        let path = format!("{folder}{name}{suffix}.{extension}");
        let content = author.file(&path, suffix.is_empty());
        scenario.files.insert(path, content);
    }
    for path in author.some(IMPORTED, 4) {
        scenario.files.insert(path.into(), author.file(path, false));
    }
    for _ in 0..3 {
        let [folder, suffix] = [FOLDERS, SUFFIXES].map(|pool| author.pick(pool));
        let content = format!("{folder}{suffix} {}\n", author.pick(PLACEHOLDERS));
        scenario.files.insert(format!("{folder}site{suffix}.conf"), content);
    }
    for _ in 0..3 {
        scenario.read(author.pick(APPLICATIONS), author.pick(PROFILES));
    }
    scenario.file(author.pick(APPLICATIONS), author.pick(PROFILES), "site.conf");
    scenario
}

struct Author(Rng);

impl Author {
    fn pick<T: Copy>(&mut self, pool: &[T]) -> T {
        pool[self.0.usize(..pool.len())]
    }

    /// From one to `most` different members of `pool`.
    fn some(&mut self, pool: &[&'static str], most: usize) -> Vec<&'static str> {
        let mut chosen = pool.to_vec();
        self.0.shuffle(&mut chosen);
        chosen.truncate(self.0.usize(1..=most));
        chosen
    }

    fn one_in(&mut self, times: u8) -> bool {
        self.0.u8(..times) == 0
    }

    /// Only a file that belongs to no profile may steer profiles and imports.
    fn file(&mut self, path: &str, may_steer: bool) -> String {
        let is_yaml = !path.ends_with(".properties");
        let mut documents = Vec::new();
        for number in 0..self.pick(&[1, 1, 2, 3]) {
            let mut settings = vec![("origin", format!("{path} {number}"))];
            if number > 0 && !self.one_in(4) {
                settings.push(("spring.config.activate.on-profile", self.pick(CONDITIONS).into()));
            } else if may_steer && self.one_in(3) {
                let (key, value) = self.pick(STEERING);
                settings.push((key, value.into()));
            }
            let quote = if is_yaml { "'" } else { "" };
            let lines =
                settings.iter().map(|(key, value)| format!("{key}: {quote}{value}{quote}\n"));
            let body = if is_yaml { self.mapping(0) } else { self.properties() };
            documents.push(lines.collect::<String>() + &body);
        }
        let mut text = documents.join(if is_yaml { "---\n" } else { "#---\n" });
        if self.one_in(6) {
            text = text.replace('\n', "\r\n");
        }
        // Spring garbles a byte-order mark in `.properties`, which is a listed difference.
        if is_yaml && self.one_in(8) {
            text.insert(0, '\u{feff}');
        }
        text
    }

    fn properties(&mut self) -> String {
        let mut text = String::new();
        for key in self.some(PROPERTY_KEYS, 5) {
            let values = if self.one_in(6) { PLACEHOLDERS } else { PROPERTY_VALUES };
            let [before, separator, value] =
                [&["", "", "  ", "\n", "! note\n"], SEPARATORS, values].map(|pool| self.pick(pool));
            text += &format!("{before}{key}{separator}{value}\n");
        }
        text
    }

    fn mapping(&mut self, depth: usize) -> String {
        let indent = "  ".repeat(depth);
        let keys = self.some(KEYS, if depth == 0 { 5 } else { 3 });
        keys.into_iter().map(|key| format!("{indent}{key}:{}", self.value(depth + 1))).collect()
    }

    /// What follows a key's colon or an item's dash, to the end of its last line.
    fn value(&mut self, depth: usize) -> String {
        let indent = "  ".repeat(depth);
        match self.0.u8(if depth < 3 { 0..16 } else { 5..16 }) {
            0..3 => format!("\n{}", self.mapping(depth)),
            3..5 => {
                let items =
                    (0..self.0.u8(1..4)).map(|_| format!("{indent}-{}", self.value(depth + 1)));
                format!("\n{}", items.collect::<String>())
            }
            5 => format!(" [{}]\n", self.some(SCALARS, 3).join(", ")),
            6 => format!(" {{{}: {}}}\n", self.pick(KEYS), self.pick(SCALARS)),
            7 => {
                let style = self.pick(&["|", "|-", "|+", ">", ">-"]);
                format!(" {style}\n{indent}first line\n{indent}second line\n\n")
            }
            8 => format!(" '{}'\n", self.pick(PLACEHOLDERS)),
            9 => self.pick(&["\n", " # only a comment\n", &format!(" '{HELLO_CIPHER}'\n")]).into(),
            _ => format!(" {}\n", self.pick(SCALARS)),
        }
    }
}
