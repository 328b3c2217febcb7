use muster_properties::{Charset, File, Format, Problem};

use crate::{json, origins, parse};

fn flat(text: &str) -> String {
    json(&parse(text, Format::Properties).unwrap())
}

#[test]
fn keys_end_at_a_separator_and_values_keep_their_tail() {
    assert_eq!(
        flat("a=1\nb : 2 \n  c 3=4\nd\ne:='5'\n=6\na=7"),
        r#"{"a":"7","b":"2 ","c":"3=4","d":"","e":"='5'"}"#
    );
    assert_eq!(flat("# no\n  ! no\na=#1\rb=2\r\nc=3"), r##"{"a":"#1","b":"2","c":"3"}"##);
}

#[test]
fn escapes_and_continued_lines() {
    assert_eq!(flat(r"a\ b\:=\ \t\q\\\u4e2d\uD83D\uDE00"), r#"{"a b:":" \tq\\中😀"}"#);
    assert_eq!(flat("a=1,\\\r\n   2\\\n\nb=\\\n  #3\\"), r##"{"a":"1,2","b":"#3"}"##);
    for bad in [r"\users", r"\u12", r"\uD83D", r"\uD83D\u0041"] {
        let message = parse(format!("a=1\nb=C:{bad}"), Format::Properties).unwrap_err().to_string();
        assert!(message.starts_with("line 2") && message.contains("malformed"), "{message}");
    }
}

#[test]
fn brackets_make_a_list() {
    assert_eq!(flat("k[]=a, b\\,c,\ne[]="), r#"{"k[0]":"a","k[1]":"b,c","e[0]":""}"#);
    let bomb = format!("{}[]={}", "k".repeat(100_000), ",".repeat(1000));
    assert!(matches!(parse(bomb, Format::Properties).unwrap_err().problem, Problem::Limit { .. }));
}

#[test]
fn dashes_start_a_document_unless_they_decorate_a_comment() {
    for two in ["#---", "!--- ", "# x\n\n#---", "! x\n#---", "#---\n#---"] {
        assert_eq!(flat(&format!("a=1\n{two}\nb=2")), r#"{"a":"1"} {"b":"2"}"#, "{two}");
    }
    for one in ["#----", " #---", "# x\n#---", "#---\n# x", "#---\n\n! x"] {
        assert_eq!(flat(&format!("a=1\n{one}\nb=2")), r#"{"a":"1","b":"2"}"#, "{one}");
    }
}

#[test]
fn origins_point_at_values() {
    let file = parse("# c\na = 1\n  b:\\\n   2\nk[]=x, y", Format::Properties).unwrap();
    assert_eq!(origins(&file), ["a 2:5", "b 4:4", "k[0] 5:5", "k[1] 5:8"]);
}

#[test]
fn text_is_utf_8_unless_marked_or_told_otherwise() {
    assert_eq!(flat("\u{feff}名=中文"), r#"{"名":"中文"}"#);
    let latin = b"# caf\xe9\na=1\nb=caf\xe9";
    let error = parse(latin, Format::Properties).unwrap_err();
    assert_eq!((error.problem, error.position.unwrap().line), (Problem::Undecodable, 3));
    let read = |bytes| json(&File::parse(bytes, Format::Properties, Charset::Latin1).unwrap());
    assert_eq!(read(latin), r#"{"a":"1","b":"café"}"#);
    assert_eq!(read("\u{feff}b=café".as_bytes()), r#"{"b":"café"}"#);
    assert_eq!(
        parse(b"a\0=\x001\0", Format::Properties).unwrap_err().problem,
        Problem::Undecodable
    );
}

#[test]
fn xml_properties() {
    let text = r#"<?xml version="1.0"?><!DOCTYPE properties SYSTEM "properties.dtd">
        <properties><comment>c</comment><entry key="a&amp;"> 1&lt;&#65;<![CDATA[&]]></entry><entry key="b"/></properties>"#;
    assert_eq!(json(&parse(text, Format::Xml).unwrap()), r#"{"a&":" 1<A&","b":""}"#);
    for (text, cause) in [
        ("\n<configuration/>", "the root element must be <properties>"),
        ("<properties>\n<entry>1</entry></properties>", "needs a `key`"),
        ("<properties>\n<entry key='a'>1</entry>", "ends before </properties>"),
        (
            "<!DOCTYPE p [<!ENTITY e 'x'>]>\n<properties><entry key='a'>&e;</entry></properties>",
            "unknown entity",
        ),
    ] {
        let message = parse(text, Format::Xml).unwrap_err().to_string();
        assert!(message.starts_with("line 2") && message.contains(cause), "{message}");
    }
}
