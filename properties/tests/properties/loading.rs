use std::collections::HashMap;
use std::sync::Arc;

use muster_properties::{Disk, Fault, File, Files, Format, LoadError, Loaded, Request, Role, load};

use crate::parse;

struct Folder(HashMap<String, String>);

impl Files for Folder {
    fn read(&mut self, path: &str, format: Format) -> Result<Option<Arc<File>>, Fault> {
        Ok(self.0.get(path).map(|text| parse(text, format)).transpose()?.map(Arc::new))
    }
}

fn list(text: &str) -> Vec<String> {
    text.split_terminator(',').map(str::to_owned).collect()
}

fn load_as(role: Role, files: &[(&str, &str)], profiles: &str) -> Result<Loaded, LoadError> {
    let mut folder =
        Folder(files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect());
    let (names, profiles, locations) = (list("shop"), list(profiles), list(",cfg/"));
    let variables = &|key: &str| (key == "REGION").then(|| "eu".to_owned());
    load(
        &mut folder,
        &Request { role, variables, ..Request::server(&names, &profiles, &locations) },
    )
}

fn ranking(loaded: &Loaded) -> String {
    let numbered = |source: &muster_properties::Source| match source.document {
        Some(number) => format!("{}#{number}", source.path),
        None => source.path.clone(),
    };
    loaded.sources.iter().map(numbered).collect::<Vec<_>>().join(" ")
}

fn served(files: &[(&str, &str)], profiles: &str) -> String {
    ranking(&load_as(Role::Server, files, profiles).unwrap())
}

fn refusal(files: &[(&str, &str)], profiles: &str) -> String {
    load_as(Role::Server, files, profiles).unwrap_err().to_string()
}

#[test]
fn profile_then_location_then_name_then_extension() {
    let expected = "shop-eu.yml application-eu.yml cfg/application-dev.yml shop-dev.yml cfg/application.yml \
        shop.properties shop.yml shop.yaml application.yml";
    let others = ["shop-default.yml", "other.yml"];
    let files: Vec<_> = expected.split(' ').chain(others).map(|path| (path, "a: 1")).collect();
    assert_eq!(served(&files, "dev,eu"), expected);
}

#[test]
fn expressions_select_documents() {
    let selects = |expression: &str| {
        let text = format!("a: 1\n---\nspring.config.activate.onProfile: {expression}");
        load_as(Role::Server, &[("shop.yml", &text)], "dev,eu")
            .map(|loaded| loaded.sources.len() == 2)
    };
    for yes in [
        "dev",
        "prod, eu",
        "[prod, eu]",
        "dev & eu",
        "'!prod'",
        "prod | (dev & !us)",
        "'!(a | b)'",
        "${REGION}",
    ] {
        assert!(selects(yes).unwrap(), "{yes}");
    }
    for no in ["prod", "DEV", "dev & prod", "'!dev'", "'!!prod'"] {
        assert!(!selects(no).unwrap(), "{no}");
    }
    for bad in ["a & b | c", "(a", "a)", "a &", &"(".repeat(10_000)] {
        assert!(
            selects(bad)
                .unwrap_err()
                .to_string()
                .starts_with("shop.yml:3:35: `spring.config.activate.on-profile`")
        );
    }
    assert_eq!(
        served(&[("shop.yml", "spring.config.activate.on-cloud-platform: kubernetes")], "dev"),
        ""
    );
}

#[test]
fn includes_and_groups_expand_profiles() {
    let files = [
        (
            "shop.yml",
            "spring.profiles: {include: a, active: x, group: {dev: [db, mq], db: 'pool, dev'}}",
        ),
        ("application.yml", "spring.profiles: {include: [b, mq], group: {dev: hidden}}"),
        ("shop-db.yml", "spring.profiles.group.db: ignored"),
    ];
    let profiles = |role, asked| load_as(role, &files, asked).unwrap().profiles.join(",");
    assert_eq!(profiles(Role::Server, "dev,eu"), "dev,db,pool,mq,eu,a,b");
    assert_eq!(profiles(Role::Server, "Default,dev"), "Default,dev");
    assert_eq!(profiles(Role::Application, "dev"), "a,dev,db,pool,mq");
    assert_eq!(profiles(Role::Application, ""), "a,x");
    assert_eq!(load_as(Role::Application, &[], "").unwrap().profiles, ["default"]);
}

#[test]
fn a_profiles_own_files_may_not_choose_profiles() {
    let file = [("shop-dev.yml", "a: 1\nspring.profiles.include: x")];
    assert!(
        refusal(&file, "dev")
            .starts_with("shop-dev.yml:2:26: `spring.profiles.include` is not allowed")
    );
    assert_eq!(served(&file, "default,dev"), "shop-dev.yml");
    let inactive = "spring.config.activate.on-profile: other\nspring.profiles.active: x";
    assert!(refusal(&[("shop.yml", inactive)], "dev").starts_with("shop.yml:2"));
    assert!(
        refusal(&[("shop.yml", "spring.profiles.include: a/../../b")], "dev")
            .contains("letters, digits")
    );
}

#[test]
fn legacy_selectors_are_evaluated_and_removed() {
    let text = "a: 0\n---\nspring.profiles: dev\nspring.profiles.include: db\n---\nspring.profiles: [x, db]\na: 2\n---\n\
        spring.profiles: prod";
    let loaded =
        load_as(Role::Server, &[("shop.yml", text), ("shop-db.yml", "a: 3")], "dev").unwrap();
    assert_eq!(ranking(&loaded), "shop-db.yml shop.yml#2 shop.yml#1 shop.yml#0");
    assert_eq!(loaded.sources[1].properties.keys().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn imports_rank_above_their_importer() {
    let mut files = vec![
        (
            "shop.yml",
            "spring.config.import: sub/db.yml, missing.yml, optional:mq[.properties], ${REGION}/",
        ),
        ("sub/db.yml", "spring.config.import: ['./pool.yml']"),
        ("shop-dev.yml", "spring.config.import: late.yml"),
    ];
    let leaves =
        ["sub/pool.yml", "sub/db-dev.yml", "mq", "eu/application.yml", "late.yml", "late-dev.yml"];
    files.extend(leaves.map(|path| (path, "a: 1")));
    let expected = "sub/db-dev.yml late-dev.yml late.yml shop-dev.yml eu/application.yml mq sub/pool.yml sub/db.yml shop.yml";
    assert_eq!(served(&files, "dev"), expected);
    assert_eq!(
        load_as(Role::Application, &files, "dev").unwrap_err().to_string(),
        "missing.yml: no such file"
    );
}

#[test]
fn a_server_imports_nothing_from_outside_its_root() {
    let imports = "spring.config.import: ../up.yml, sub/../../up.yml, /abs.yml, file:in.yml, classpath:in.yml, vault://x";
    let mut files = vec![("shop.yml", imports)];
    files.extend(["../up.yml", "/abs.yml", "abs.yml", "in.yml"].map(|path| (path, "a: 1")));
    let loaded = load_as(Role::Server, &files, "dev").unwrap();
    assert_eq!(
        (ranking(&loaded).as_str(), loaded.foreign_imports),
        ("shop.yml", list("vault://x"))
    );
}

#[test]
fn a_circle_of_imports_is_refused_but_a_shared_import_is_not() {
    let circle = [
        ("shop.yml", "spring.config.import: sub/db.yml"),
        ("sub/db.yml", "spring.config.import: pool.yml"),
        ("sub/pool.yml", "a: 1\nspring.config.import: ./db.yml"),
    ];
    let error = refusal(&circle, "dev");
    assert!(error.starts_with("sub/pool.yml:2:"), "{error}");
    assert!(
        error.ends_with("is circular: sub/db.yml imports sub/pool.yml imports sub/db.yml"),
        "{error}"
    );
    let shared = [
        ("shop.yml", "spring.config.import: db.yml, pool.yml, ./"),
        ("db.yml", "spring.config.import: pool.yml"),
        ("pool.yml", "a: 1"),
    ];
    assert_eq!(served(&shared, "dev"), "pool.yml db.yml shop.yml");
}

#[test]
fn runaway_files_are_refused() {
    let chain: Vec<_> = (0..100)
        .map(|at| (format!("{at}.yml"), format!("spring.config.import: {}.yml", at + 1)))
        .collect();
    let mut files: Vec<_> =
        chain.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect();
    files.push(("shop.yml", "spring.config.import: 0.yml"));
    assert!(refusal(&files, "dev").contains("limit of 64 imports within imports"));
    let many: String = (0..1000).map(|at| format!("p{at},")).collect();
    assert!(
        refusal(&[("shop.yml", &format!("spring.profiles.include: {many}"))], "dev")
            .contains("256 profiles")
    );
    assert!(
        refusal(&[("shop.yml", "a: ${a}\nspring.config.import: ${a}")], "dev").contains("circular")
    );
    assert!(refusal(&[("shop.yml", "spring.config.import: '*/'")], "dev").contains("wildcard"));
    assert!(
        refusal(&[("shop.yml", "spring.config.import: notes.txt")], "dev")
            .contains("names neither a folder")
    );
}

#[test]
fn a_named_file_on_disk_brings_its_profile_siblings() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
    std::fs::write(
        path("app.yml"),
        "spring: {profiles.active: dev, config.import: 'classpath:/more.yml'}",
    )
    .unwrap();
    std::fs::write(path("app-dev.yml"), "a: 1").unwrap();
    std::fs::write(path("more.yml"), "a: 2").unwrap();
    let locations = [path("app.yml")];
    let loaded = load(&mut Disk, &Request::application(&[], &locations, &|_| None)).unwrap();
    assert_eq!(ranking(&loaded), ["app-dev.yml", "more.yml", "app.yml"].map(path).join(" "));
}
