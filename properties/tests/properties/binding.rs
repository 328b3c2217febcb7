use std::collections::BTreeMap;
use std::time::Duration;

use muster_properties::{DataSize, Environment, Format, Layer};
use serde::Deserialize;
use serde_json::json;

use crate::parse;

/// Variables as `NAME=value` with spaces between, over YAML documents of which the last wins.
fn environment(variables: &str, yaml: &str) -> Environment {
    let variables = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let variables =
        Layer::variables(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let file = parse(yaml, Format::Yaml).unwrap();
    let documents = file.documents().rev().map(|document| Layer::new("a.yml", document.clone()));
    Environment::new([variables].into_iter().chain(documents))
}

fn value<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    environment("", &format!("a: {text}")).bind("a").map_err(|error| error.to_string())
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Pool {
    max: u32,
    max_size: u32,
    name: String,
    hosts: Vec<String>,
    idle: Option<Duration>,
}

#[test]
fn any_spelling_binds_and_higher_layers_win() {
    for key in ["max-size", "maxSize", "max_size", "MAXSIZE"] {
        let pool: Pool =
            environment("", &format!("db-pool: {{max-size: 1, max: 3}}\n---\ndbPool.{key}: 2"))
                .bind("db-pool")
                .unwrap();
        assert_eq!((pool.max, pool.max_size), (3, 2));
    }
    for variable in ["DB_POOL_MAX_SIZE", "DBPOOL_MAXSIZE", "db-pool.maxSize"] {
        let pool: Pool =
            environment(&format!("{variable}=2"), "db-pool.max-size: 1").bind("db-pool").unwrap();
        assert_eq!((pool.max, pool.max_size), (0, 2));
    }
    assert_eq!(Environment::default().bind::<Pool>("absent").unwrap(), Pool::default());
}

#[test]
fn variables_that_only_share_a_name_are_passed_over() {
    let kubernetes = environment("POOL=x POOL_PORT=tcp://h:1 POOL_NAME_SERVICE_HOST=h POOLS=1", "");
    assert_eq!(kubernetes.get::<Pool>("pool").unwrap(), None);
    assert!(
        environment("POOL_MAX=many", "")
            .bind::<Pool>("pool")
            .unwrap_err()
            .to_string()
            .starts_with("`POOL_MAX`")
    );
}

#[test]
fn the_target_type_decides_how_text_is_read() {
    assert_eq!(
        value::<Vec<String>>("[1.10, no, 0755, 22:22]").unwrap(),
        ["1.10", "no", "0755", "22:22"]
    );
    assert_eq!(value::<Vec<i32>>("[0755, ' -7 ', '0x10', 1_000]").unwrap(), [493, -7, 16, 1000]);
    assert_eq!(value::<Vec<bool>>("on, No, 1").unwrap(), [true, false, true]);
    assert_eq!(value::<(f64, f32)>("[1, '2.5']").unwrap(), (1.0, 2.5));
    assert_eq!(
        value::<serde_json::Value>("{b: [1, x], c: yes}").unwrap(),
        json!({"b": [1, "x"], "c": true})
    );
    assert_eq!(
        value::<Vec<DataSize>>("7, 1KB, 1.5 mb, 2GiB").unwrap(),
        [7, 1024, 3 << 19, 2 << 30].map(DataSize)
    );
}

#[test]
fn durations() {
    let cases = [
        ("250", 250),
        ("250ms", 250),
        ("1.5s", 1500),
        ("1m 30S", 90_000),
        ("1d", 86_400_000),
        ("2000us", 2),
    ];
    for (text, millis) in
        cases.into_iter().chain([("PT0.5S", 500), ("P1DT1M", 86_460_000), ("0", 0)])
    {
        assert_eq!(value::<Duration>(text).unwrap(), Duration::from_millis(millis), "{text}");
    }
    for bad in ["''", "-1s", "5 parsecs", "s", "PT", "P1M", "1s5", "99999999999999999999999d"] {
        assert!(value::<Duration>(bad).unwrap_err().contains("expected a duration"), "{bad}");
    }
}

#[test]
fn the_highest_layer_supplies_a_whole_list() {
    let hosts = |variables, yaml: &str| {
        environment(variables, &format!("hosts: [a, b, c]\n---\n{yaml}"))
            .get::<Vec<String>>("hosts")
            .unwrap()
            .unwrap()
    };
    assert_eq!(hosts("", "hosts: [x]"), ["x"]);
    assert_eq!(hosts("", "hosts: x, y"), ["x", "y"]);
    assert_eq!(hosts("HOSTS_1=y HOSTS_0=x", ""), ["x", "y"]);
    assert!(hosts("", "hosts: []").is_empty());
    for index in ["2", "2000000000", "99999999999999999999999"] {
        let error = environment("", &format!("a[0]: x\na[{index}]: y"))
            .bind::<Vec<String>>("a")
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "`a` (a.yml:1): expected a list without gaps, but [1] is missing"
        );
    }
}

#[test]
fn map_keys_keep_their_spelling_and_their_dots() {
    let levels = environment(
        "LEVEL_COM_MYAPP=warn LEVEL_X_Y=off",
        "level: {com: info, com.my-app: debug, 404: x}",
    );
    let levels: serde_json::Value =
        json!(levels.bind::<BTreeMap<String, String>>("level").unwrap());
    assert_eq!(levels, json!({"com": "info", "com.my-app": "warn", "404": "x", "x.y": "off"}));

    let pools =
        environment("POOLS_MY_DB_MAX=3", "pools: {My-Db: {max: 1, name: n}, '[a.b]': {max: 2}}");
    let bound: BTreeMap<String, Pool> = pools.bind("pools").unwrap();
    assert_eq!(
        bound.iter().map(|(key, pool)| (key.as_str(), pool.max)).collect::<Vec<_>>(),
        [("My-Db", 3), ("a.b", 2)]
    );
    assert_eq!(pools.bind::<Pool>("pools.[a.b]").unwrap().max, 2);
    assert_eq!(environment("", "pools.a.b.max: 4").bind::<Pool>("pools[a.b]").unwrap().max, 4);

    assert_eq!(
        json!(value::<BTreeMap<String, Vec<u8>>>("{x.y: [1], z: '2,3'}").unwrap()),
        json!({"x.y": [1], "z": [2, 3]})
    );
    assert_eq!(value::<BTreeMap<u16, bool>>("{404: on}").unwrap(), BTreeMap::from([(404, true)]));
}

#[test]
fn enums_and_options() {
    #[derive(Debug, Deserialize, PartialEq)]
    enum Rule {
        RoundRobin,
        Off,
        Hash { header: String },
    }
    let hash = Rule::Hash { header: "user".to_owned() };
    assert_eq!(
        value::<Vec<Rule>>("[round-robin, off, hash: {header: user}]").unwrap(),
        [Rule::RoundRobin, Rule::Off, hash]
    );
    assert_eq!(
        value::<Rule>("other").unwrap_err(),
        "`a` (a.yml:1): expected one of RoundRobin, Off, Hash"
    );
    assert_eq!(value::<Pool>("{idle: ~}").unwrap().idle, None);
    assert_eq!(value::<Option<String>>("${MISSING:}").unwrap(), None);
    assert_eq!(value::<Option<Vec<u8>>>("[]").unwrap(), Some(Vec::new()));
}

#[test]
fn placeholders_resolve_from_every_layer() {
    let layers = environment(
        "DB_HOST=h",
        "url: ${db.host}:${db.base-port}/${NAME:shop}\ndb.basePort: 5\nbad: ${PASSWORD}",
    );
    assert_eq!(layers.bind::<String>("url").unwrap(), "h:5/shop");
    let error = layers.bind::<String>("bad").unwrap_err().to_string();
    assert_eq!(error, "`bad` (a.yml:3): the placeholder `${PASSWORD}` has no value and no default");
}

#[test]
fn errors_name_the_key_and_line_but_not_the_value() {
    let error = |yaml| environment("", yaml).bind::<Pool>("pool").unwrap_err().to_string();
    assert_eq!(
        error("pool:\n  maxSize: hunter2"),
        "`pool.maxSize` (a.yml:2): expected a whole number from 0 to 4294967295"
    );
    assert_eq!(
        error("pool: hunter2"),
        "`pool` (a.yml:1): expected keys under it, not a single value"
    );
    assert_eq!(
        error("pool.name.first: x"),
        "`pool.name` (a.yml:1): expected a single value, with no keys under it"
    );
    assert!(error("pool.mix: 1").starts_with("`pool.mix` (a.yml:1): unknown field `mix`"));
    assert_eq!(
        Environment::default().bind::<u8>("a.b").unwrap_err().to_string(),
        "`a.b`: is not set"
    );
    let endless = environment("", &format!("? {}a\n: 1", "a.".repeat(10_000)));
    assert!(
        endless
            .bind::<serde_json::Value>("")
            .unwrap_err()
            .to_string()
            .contains("nested more than 128 deep")
    );
}

#[test]
fn a_value_that_a_type_quotes_is_blanked_out() {
    #[derive(Debug, Deserialize)]
    #[serde(try_from = "String")]
    struct Token;
    impl TryFrom<String> for Token {
        type Error = String;
        fn try_from(text: String) -> Result<Self, String> {
            Err(format!("{text} is no token"))
        }
    }
    assert_eq!(value::<Token>("${X:hunter2}").unwrap_err(), "`a` (a.yml:1): *** is no token");
    assert_eq!(
        value::<Vec<Token>>("hunter2, hunter3").unwrap_err(),
        "`a` (a.yml:1): *** is no token"
    );
}

#[test]
fn only_changes_that_take_effect_count() {
    let before = environment(
        "PINNED=1",
        "pinned: 2\nurl: ${host}\nhost: a\nlist: [x, y]\ngone: 1\nmax-size: 1",
    );
    let after = environment(
        "PINNED=1",
        "pinned: 3\nurl: ${host}\nhost: b\nlist: [x, y]\nmaxSize: 1\n---\nlist: [x]",
    );
    assert_eq!(after.changed_keys(&before), ["gone", "host", "list[1]", "url"]);
    let same = |key| {
        let [before, after] = [&before, &after].map(|environment| {
            let reader = environment.reader();
            reader.get::<serde_json::Value>(key).unwrap();
            reader.reading()
        });
        before == after
    };
    assert_eq!(
        ["pinned", "max-size", "url", "list", "gone"].map(same),
        [true, true, false, false, false]
    );
}

#[test]
fn a_reader_lists_what_nothing_read() {
    let layers = environment(
        "OTHER=1 POOL_MAX=5",
        "pool: {max: 1, hosts: [a, b]}\nextra: 1\nblank:\n---\npool.hosts: c",
    );
    let reader = layers.reader();
    reader.bind::<Pool>("pool").unwrap();
    let unread: Vec<_> =
        reader.unread().into_iter().map(|setting| (setting.key, setting.origin)).collect();
    assert_eq!(unread, [("extra".to_owned(), "a.yml:2".to_owned())]);
}

#[test]
fn a_reader_names_the_keys_of_a_section_that_it_did_not_read() {
    let yaml = "pool: {maxSize: 1, mx: 2, other.max: 3}\n---\npool.max-size: 4";
    let environment = environment("POOL_MAX_SIZE=5", yaml);
    let reader = environment.reader();
    assert_eq!(reader.get("pool.max-size").unwrap(), Some(5));
    assert_eq!(reader.unread_in("pool"), ["pool.mx"]);
}
