//! What `check` says about a file, with no server.

use muster_gateway::{Checked, Settings};
use muster_harness::Launch;
use muster_properties::{Charset, Environment, File, Format, Layer};

use crate::support::{Gateway, everything};

pub(crate) fn checked(yaml: &str) -> Checked {
    let file = File::parse(yaml.as_bytes(), Format::Yaml, Charset::Utf8).unwrap();
    let layers = file.documents().map(|keys| Layer::new("routes.yml", keys.clone()));
    muster_gateway::check(&Settings::default(), &Environment::new(layers))
}

/// Each of these keys, beside a sound route, is the file's one problem, whose message has the given text.
pub(crate) fn assert_problems(cases: &[(&str, &str)]) {
    for (keys, expected) in cases {
        let Checked { problems, .. } =
            checked(&format!("{}\n{keys}\nbackend: lb://a", everything("")));
        let is_expected = |it: &str| it.contains(expected) && !it.contains("hunter2");
        assert!(matches!(&problems[..], [only] if is_expected(only)), "{keys}: {problems:?}");
    }
}

const FAULTY: &str = "
spring.security.user.password: hunter2
keycloak.realm: shop
spring.cloud.gateway:
  httpclient.pool.type: fixed
  defalt-filters: [Retry]
  routes:
  - {id: sound, uri: 'lb://shop', predicates: [Path=/a]}
  - {id: one, uri: 'lb://shop', predicates: [Paths=/a], filters: [Tenant, StripPrefix=many]}
  - {id: two, uri: 'ftp://shop', predicates: [Path=/a], filters: [Tenant]}";

#[tokio::test]
async fn every_problem_is_listed_at_once() {
    let Checked { routes, harmless, problems, has_access_rules, .. } = checked(FAULTY);
    assert_eq!((routes, has_access_rules), (vec!["sound".to_owned()], false));
    assert_eq!(harmless.len(), 1, "{harmless:?}");
    let expected = [
        ("route `one`: predicate `Paths`", ""),
        ("routes `one`, `two`: filter `Tenant`", "\nmuster.gateway.filters.Tenant: []"),
        ("route `one`: filter `StripPrefix`", ""),
        ("route `two`: a uri must", ""),
        ("`spring.cloud.gateway.defalt-filters", ""),
        ("a login that the gateway does not enforce guards the routes: keycloak.realm", ""),
        ("a login guards the routes", "\n  - { path: /**, allow: authenticated }"),
    ];
    assert_eq!(problems.len(), expected.len(), "{problems:#?}");
    let refusal = format!("{:#}", Gateway::start("none", FAULTY).await.err().unwrap());
    for (problem, (start, end)) in problems.iter().zip(expected) {
        assert!(problem.starts_with(start) && problem.ends_with(end), "{problem}");
        assert!(refusal.contains(start) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn the_lines_that_are_advised_mend_the_file() {
    let file =
        format!("{}\nbackend: lb://a\nspring.security.user.password: x", everything("Tenant"));
    let problems = checked(&file).problems;
    let lines: Vec<_> = problems.iter().flat_map(|problem| problem.lines().skip(1)).collect();
    let mended = checked(&format!("{file}\n{}", lines.join("\n")));
    assert_eq!((problems.len(), mended.problems, mended.has_access_rules), (2, vec![], true));
}

#[test]
fn a_stand_in_that_no_route_uses_is_warned_of() {
    let file = "spring.cloud.gateway.routes: []\nmuster.gateway.filters.Audit: [StripPrefix=1]";
    assert!(checked(file).warnings[0].contains("no route has the filter `Audit`"));
}

#[tokio::test]
async fn the_log_has_all_harmless_keys_on_one_line() -> anyhow::Result<()> {
    let file = tempfile::Builder::new().suffix(".yml").tempfile()?;
    let tuning = "spring.cloud.gateway: {httpclient.pool.type: fixed, metrics.enabled: true}";
    std::fs::write(&file, format!("{}\nbackend: no://op\n{tuning}", everything("")))?;
    let launch = Launch::program("muster-gateway", env!("CARGO_BIN_EXE_muster-gateway"));
    let gateway = launch.args(["--listen", "{port}", "--routes"]).arg(file.path()).spawn()?;
    gateway.logged("listening").await?;
    let log = gateway.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("ignoring")).collect();
    assert!(
        matches!(lines[..], [only] if only.contains("pool.type") && only.contains("metrics")),
        "{log}"
    );
    Ok(())
}
