use muster_properties::{Format, Problem};

use crate::{json, origins, parse};

fn flat(text: &str) -> String {
    json(&parse(text, Format::Yaml).unwrap())
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    parse(text, Format::Yaml).unwrap_err().to_string()
}

#[test]
fn plain_scalars_get_springs_types() {
    let typed = "yes true, Off false, NO false, 12 12, +12 12, -0 0, 1_000 1000, 0x1F 31, -0b101 -5, 0755 493, 007 7, \
        1:30 90, 22:22 1342, -1:00:00 -3600, 1.10 1.1, 1. 1.0, .5 0.5, 1e3 1000.0, 1_0.5 10.5, 1:30.5 90.5, 09.5 9.5, \
        1e7 1.0E7, 0.0001 1.0E-4, 0.001 0.001, 1.25e20 1.25E20, -0.0 -0.0, 9999999.0 9999999.0, \
        123456789012345678901234567890 123456789012345678901234567890, -9223372036854775808 -9223372036854775808, \
        .inf \"Infinity\", -.Inf \"-Infinity\", .NaN \"NaN\", ~ \"\", null \"\", NULL \"\"";
    for (written, expected) in typed.split(", ").map(|pair| pair.split_once(' ').unwrap()) {
        assert_eq!(flat(&format!("a: {written}")), format!(r#"{{"a":{expected}}}"#), "{written}");
    }
    for text in "y n tRue 08 0189 0_ 0x 0o17 0X1F 08:30 8080:80 1:+5 1.2.3 2024-01-31 1e 1e+ . .e3 -.nan _1 =".split(' ') {
        assert_eq!(flat(&format!("a: {text}")), format!(r#"{{"a":"{text}"}}"#));
    }
}

#[test]
fn integers_beyond_64_bits_are_served_in_decimal() {
    for n in [u128::MAX, 10_u128.pow(27), 1 << 64] {
        for written in [format!("{n:#x}"), format!("{n:#b}"), format!("0{n:o}")] {
            assert_eq!(flat(&format!("a: -{written}")), format!(r#"{{"a":-{n}}}"#));
        }
    }
}

#[test]
fn the_text_as_written_is_kept() {
    let file = parse("a: 1.10\nb: no\nc: 0755\nd: ~", Format::Yaml).unwrap();
    let written: Vec<_> =
        file.documents().next().unwrap().values().map(|found| found.value.written()).collect();
    assert_eq!(written, ["1.10", "no", "0755", ""]);
}

#[test]
fn quoted_block_and_tagged_scalars() {
    assert_eq!(
        flat("a: '1'\nb: \"no\"\nc: |\n  1\nd: >\n  x\n  y"),
        r#"{"a":"1","b":"no","c":"1\n","d":"x y"}"#
    );
    assert_eq!(
        flat("a: !!str 1\nb: !!int '2'\nc: !!float 3\nd: !!null x"),
        r#"{"a":"1","b":2,"c":3.0,"d":""}"#
    );
    assert_eq!(flat("a: !!set {x, y}\nb: !!omap [k: 1]"), r#"{"a[0]":"x","a[1]":"y","b.k":1}"#);
    assert_eq!(refusal("a: !!int x"), "line 1, column 4: the value cannot be read as !!int");
}

#[test]
fn collections_flatten() {
    assert_eq!(
        flat("a: [[1, {b: 2}]]\nc: []\nd: {}\ne:"),
        r#"{"a[0][0]":1,"a[0][1].b":2,"c":"","d":"","e":""}"#
    );
    assert_eq!(
        flat("m: {'[x.y]': 1, 404: a, on: b, 010: c}"),
        r#"{"m[x.y]":1,"m[404]":"a","m[true]":"b","m[8]":"c"}"#
    );
    assert_eq!(flat("cors:\n  [/**]: x"), r#"{"cors[[/**]]":"x"}"#);
    assert_eq!(flat("a.b: 1\nz: 0\na: {b: 2}"), r#"{"a.b":2,"z":0}"#);
    assert!(refusal("a:\n- 404: x").contains("a key under `a[0]` is not a string"));
}

#[test]
fn loose_forms_that_spring_reads() {
    assert_eq!(flat("a: 'x'# one\nb: [1]# two\nnull: 2"), r#"{"a":"x","b[0]":1,"[null]":2}"#);
    assert_eq!(flat("{\n\t\"a\": 1\n}"), r#"{"a":1}"#);
    assert_eq!(flat("a: |\n  \tx"), r#"{"a":"\tx"}"#);
}

#[test]
fn documents() {
    assert_eq!(
        flat("a: 1\n---\n---\n# none\n---\n{}\n---\nx\n---\n[1]"),
        r#"{"a":1} {} {"document":"x"} {"document[0]":1}"#
    );
    assert_eq!(flat(""), "");
    assert!(refusal("a: &x 1\n---\nb: *x").starts_with("line 3"));
}

#[test]
fn merges_are_shallow_and_own_keys_win() {
    let text =
        "x: &x {a: 1, n: {p: 1}}\ny: &y {a: 2, b: 2}\nz:\n  c: 3\n  <<: [*x, *y]\n  n: {q: 3}";
    assert!(flat(text).ends_with(r#""z.c":3,"z.a":1,"z.n.q":3,"z.b":2}"#), "{}", flat(text));
    assert!(refusal("a: {<<: 1}").contains("only mappings can be merged"));
}

#[test]
fn origins_are_where_spring_puts_them() {
    let text = "a: 1\nb:\nc: &x  'q'\nd: *x\ne: |\n\n  text\nf: !!str 1\ng: []\nh: {}\ni:\n  - é: 2\n  - # none\nj: >-\nk: {l: }";
    let expected = "a 1:4, b 2:3, c 3:4, d 3:4, e 5:4, f 8:4, g 9:4, h -, i[0].é 12:8, i[1] 13:4, j 14:4, k.l 15:7";
    assert_eq!(origins(&parse(text, Format::Yaml).unwrap()).join(", "), expected);
    assert_eq!(
        origins(&parse(text.replace('\n', "\r\n"), Format::Yaml).unwrap()).join(", "),
        expected
    );
}

#[test]
fn mistakes_name_their_line_and_no_value() {
    for mistake in
        ["a:\n\tb: 1", "a:\n \tb: 1", "\n\ta: 1", "\n\tbroken", "a:\n \t- 1", "a: 1\n: 2"]
    {
        assert!(refusal(mistake).starts_with("line 2"), "{mistake:?}");
    }
    assert_eq!(
        refusal("a: 1\nb: 2\na: 3"),
        "line 3, column 1: the key `a` appears twice in one mapping"
    );
    for secret in [
        "{cipher}hunter2",
        "!hunter2",
        "!!hunter2",
        "*hunter2",
        "'hunter2",
        "@hunter2",
        "!x!hunter2",
    ] {
        let message = refusal(format!("a: 1\npassword: {secret}"));
        assert!(message.starts_with("line 2") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn byte_order_marks_decide_the_encoding() {
    let utf16: Vec<u8> = "\u{feff}a: 中文".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(json(&parse(utf16, Format::Yaml).unwrap()), r#"{"a":"中文"}"#);
    assert_eq!(flat("\u{feff}a: 中文"), r#"{"a":"中文"}"#);
    assert_eq!(json(&parse(b"# caf\xe9\na: 1", Format::Yaml).unwrap()), r#"{"a":1}"#);
    assert_eq!(
        refusal(b"a: 1\nb: caf\xe9"),
        "line 2, column 4: the text is not UTF-8; save the file as UTF-8"
    );
}

#[test]
fn bombs_are_refused() {
    let levels = |level: &dyn Fn(usize, usize) -> String, count| {
        (1..count).fold("a0: &a0 {k: v}\n".to_owned(), |text, at| text + &level(at, at - 1))
    };
    let wide =
        levels(&|at, below| format!("a{at}: &a{at} [*a{below}, *a{below}, *a{below}]\n"), 40);
    let deep = levels(&|at, below| format!("a{at}: &a{at} [*a{below}]\n"), 10_000);
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
    let keys: String = (0..3000).map(|key| format!("k{key}: 1, ")).collect();
    let merges = format!("a: &a {{{keys}}}\nb: {{<<: [{}]}}", "*a,".repeat(1000));
    let nested = "[".repeat(200) + &"]".repeat(200);
    let documents = "a: 1\n---\n".repeat(10_001);
    for bomb in [wide, deep, long, merges, nested, documents] {
        assert!(
            matches!(parse(&bomb, Format::Yaml).unwrap_err().problem, Problem::Limit { .. }),
            "{}",
            &bomb[..60]
        );
    }
    assert!(refusal("a: &a [*a]").contains("inside its own anchor"));
}
