use std::time::Duration;

use serde::Deserialize;

use super::*;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Own {
    paths: Vec<String>,
    key: Option<muster_net::Secret>,
}

#[derive(clap::Args, Serialize)]
struct NoFlags {}

impl OwnSettings for Own {
    const NAME: &str = "test";
    const PORT: u16 = 1;
    const VARIABLES: &[(&str, &str)] = &[("ENCRYPT_KEY", "key")];
    type Flags = NoFlags;
}

fn file(name: &str, content: impl AsRef<[u8]>) -> anyhow::Result<Overrides> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join(name), content)?;
    let mut overrides = Overrides::default();
    overrides.add_file(&folder.path().join(name))?;
    Ok(overrides)
}

fn from_file(name: &str, content: impl AsRef<[u8]>) -> anyhow::Result<Settings<Own>> {
    Settings::from_overrides(file(name, content)?)
}

fn with_variables(
    mut overrides: Overrides,
    variables: &[(&str, &str)],
) -> anyhow::Result<Overrides> {
    let read = |name: &str| {
        variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned())
    };
    Settings::<Own>::add_variables(&mut overrides, read)?;
    Ok(overrides)
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let yaml = "listen: a:1\nname: file\npath_prefix: /file\nlimits: {max_connections: 5, body_timeout: 2s}";
    let variables = [
        ("MUSTER_LISTEN", "b:1"),
        ("MUSTER_NAME", "variable"),
        ("MUSTER_LIMITS_MAX_CONNECTIONS", "7"),
        ("MUSTER_ALLOW_ANONYMOUS", "TRUE"),
        ("MUSTER_PATHS", "a, b"),
        ("ENCRYPT_KEY", "0123"),
        ("MUSTER_REGISTRY_PORT", "tcp://127.0.0.1:8761"),
    ];
    let mut overrides = with_variables(file("s.yml", yaml).unwrap(), &variables).unwrap();
    overrides.add_flags(&ServerFlags { listen: Some("c:1".into()), ..ServerFlags::default() });
    let Settings { server, own } = Settings::<Own>::from_overrides(overrides).unwrap();
    assert_eq!(
        (server.listen.as_deref(), server.name.as_deref(), &*server.path_prefix),
        (Some("c:1"), Some("variable"), "/file")
    );
    assert_eq!(
        (server.limits.max_connections, server.limits.body_timeout),
        (7, Duration::from_secs(2))
    );
    assert!(server.allow_anonymous && server.registry.is_empty());
    assert_eq!((own.paths, own.key), (vec!["a".to_owned(), "b".to_owned()], Some("0123".into())));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let yaml = "name: café\n\ntls:\nregistry: a:1, b:2\nlimits:\n  max_connections: 5\n";
    let clean = from_file("s.yml", yaml).unwrap().masked();
    let utf16: Vec<u8> =
        format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let toml =
        "\u{feff}name = 'café'\r\nregistry = ['a:1', 'b:2']\r\n[limits]\r\nmax_connections = 5";
    assert_eq!(clean["registry"][1], "http://b:2");
    assert_eq!(
        from_file("S.YAML", format!("\u{feff}{}", yaml.replace('\n', "\r\n"))).unwrap().masked(),
        clean
    );
    assert_eq!(from_file("s.yml", utf16).unwrap().masked(), clean);
    assert_eq!(from_file("s.toml", toml).unwrap().masked(), clean);
    assert_eq!(
        from_file("s.yml", "# nothing yet\n").unwrap().masked(),
        Settings::<Own>::default().masked()
    );
}

#[test]
fn an_unknown_key_gets_a_suggestion_at_any_depth() {
    for (yaml, expected) in [
        ("data-dir: x", "data-dir: there is no such setting; did you mean `data_dir`?"),
        ("Path: [x]", "Path: there is no such setting; did you mean `paths`?"),
        ("tls: {clientca: x}", "tls.clientca: there is no such setting; did you mean `client_ca`?"),
        (
            "users: [{name: a, grant: {}}]",
            "users[0].grant: there is no such setting; did you mean `grants`?",
        ),
        (
            "tls: {zzz: x}",
            "tls.zzz: there is no such setting; here there are: cert, key, password, key_password, alias, client_ca, client_ca_password, client_ca_optional",
        ),
    ] {
        assert_eq!(from_file("s.yml", yaml).unwrap_err().to_string(), expected);
    }
}

#[test]
fn errors_name_the_setting_and_never_its_value() {
    for (name, content, expected) in [
        ("s.yml", "password: 0123", "password: expected text; put the value in quotes"),
        ("s.yml", "users: ann:0123", "users[0]: expected struct User"),
        ("s.yml", "registry: http://ann:0123/x@host", "registry[0]: a server's URL takes no query"),
        ("s.toml", "password = x0123", "line 1"),
    ] {
        let error = format!("{:#}", from_file(name, content).unwrap_err());
        assert!(error.contains(expected) && !error.contains("123"), "{error}");
    }
    let error = with_variables(Overrides::default(), &[("MUSTER_LIMITS_BODY_TIMEOUT", "soon")])
        .unwrap_err();
    assert_eq!(
        format!("{error:#}"),
        "in the variable MUSTER_LIMITS_BODY_TIMEOUT: limits.body_timeout: expected a duration"
    );
}

#[test]
fn masked_settings_hold_no_secret() {
    let yaml = "password: hush\nregistry: [http://a:hush@b]\nusers: [{name: a, password: hush, token: hush}]";
    let settings = from_file("s.yml", yaml).unwrap();
    assert!(!format!("{} {settings:?}", settings.masked()).contains("hush"));
}
