use std::any::Any;

use http::{Extensions, HeaderMap, Method};
use muster_properties::{Charset, Environment, File, Format, Layer};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::*;
use crate::{filter::breaker::TimeLimit, path, predicate::RequestHead, services::Services};

fn table(yaml: &str) -> anyhow::Result<Table> {
    let file = File::parse(yaml.as_bytes(), Format::Yaml, Charset::Utf8)?;
    let keys =
        Environment::new(file.documents().map(|keys| Layer::new("routes.yml", keys.clone())));
    read(&keys.reader(), &Surroundings::default())
}

fn route(keys: &str) -> String {
    format!("spring.cloud.gateway.routes: [{{id: shop, {keys}}}]")
}

fn filtered(filter: &str) -> String {
    route(&format!("uri: 'lb://shop', predicates: [Path=/**], filters: [{filter}]"))
}

fn find<'a>(table: &'a Table, host: &str, target: &str) -> Option<&'a str> {
    let request = RequestHead {
        method: &Method::GET,
        host,
        path: &path::segments(target),
        query: "",
        headers: &HeaderMap::new(),
        client: [127, 0, 0, 1].into(),
        services: &Services::default(),
        extensions: &Extensions::new(),
        budget: &Default::default(),
        random_seed: 0,
    };
    table.find(request).route.map(|(route, _)| &*route.id)
}

#[test]
fn a_fault_names_its_route_or_key_and_no_secret() {
    let beside = |keys: &str| format!("{}\n{keys}", filtered(""));
    let locator =
        |keys| format!("spring.cloud.gateway.discovery.locator:\n  enabled: true\n  {keys}");
    let faults = [
        (filtered("Tenant"), "route `shop`: filter `Tenant`: there is none"),
        (filtered("stripPrefix=1"), "did you mean StripPrefix?"),
        (filtered("'AddRequestHeader X-Key hunter2'"), "filter `AddRequestHeader`"),
        (filtered("StripPrefix=many"), "expected a whole number"),
        (filtered("{name: StripPrefix, args: {part: 2}}"), "there is no argument `part`"),
        (filtered("'AddRequestHeader=X-Key, ${UNSET}'"), "UNSET"),
        (filtered("'SetPath=/{id}'"), "captures {id}"),
        (filtered("'RewritePath=/(a), /$2'"), "no group `2`"),
        (filtered("'RewritePath=/(?x)a, /'"), "flag `x` is not supported"),
        (
            filtered("'RewritePath=/a/(?<path>.*), /${path}'") + "\npath: hunter2",
            r"write `$\{path}`",
        ),
        (filtered("'Retry=1, 302'"), "from 400 to 599"),
        (
            filtered(
                "{name: RequestRateLimiter, args: {redis-rate-limiter.replenishRate: 1, key-resolver: '#{@user}'}}",
            ),
            "key-resolvers.user",
        ),
        (route("uri: 'lb://shop', predicates: [Paths=/a]"), "route `shop`: predicate `Paths`"),
        (route("uri: 'lb://shop', predicates: ['Path=/{a']"), "not closed"),
        (route("uri: 'lb://shop'"), "no predicates"),
        (route("uri: 'lb://shop', predicates: [Path=/a], filter: [Retry]"), "routes[0].filter"),
        (route("uri: 'http://me:hunter2@shop', predicates: [Path=/a]"), "no credentials"),
        (route("uri: 'lb:wss://shop', predicates: [Path=/a]"), "registers as secure"),
        (beside("spring.cloud.gateway.defalt-filters: [Retry]"), "might have guarded"),
        (
            beside("spring.cloud.gateway.httpclient.ssl.use-insecure-trust-manager: true"),
            "client_tls.ca",
        ),
        (beside("spring.cloud.gateway.httpclient.proxy.host: a"), "no port"),
        (beside("spring.cloud.gateway.httpclient.ssl.ssl-bundle: a"), "no bundle `a`"),
        (beside("spring.cloud.gateway.httpclient.ssl.key-store: 'base64:hunter2'"), "in a file"),
        (beside("spring.cloud.gateway.httpclient.ssl.trusted-x509-certificates: a.pem"), "a.pem"),
        (beside("spring.security.oauth2.resourceserver.jwt.issuer-uri: x"), "guards the routes"),
        (
            beside(
                "spring.cloud.gateway.globalcors.cors-configurations.[/**]: {allowedOrigins: '*', allowCredentials: true}",
            ),
            "allowCredentials",
        ),
        (beside("spring.cloud.gateway.global-filter.netty-routing.enabled: false"), "Java code"),
        (route("uri: 'no://op', predicates: [Version=1]"), "apiversion.use.header"),
        (route("uri: 'no://op', predicates: [XForwardedRemoteAddr=127.0.0.1]"), "trusted-proxies"),
        (locator("include-expression: host == 'a'"), "include-expression: expected"),
        (locator("url-expression: \"'http://' + serviceId\""), "can only be 'lb://'"),
        (locator("filters: [PrefixPath=/v1]"), "each value here is an expression"),
        (locator("filters: [StripPrefix=serviceId]"), "filter `StripPrefix`"),
        (beside("management.tracing.sampling.probability: 10"), "from 0 to 1"),
        (beside("spring.cloud.gateway.trusted-proxies: 10.0.0.0/8, 10.1/16"), "expected addresses"),
        ("zuul.routes.shop: {pth: /a}".to_owned(), "route `shop`"),
        ("zuul.sensitive-header: Cookie".to_owned(), "might have guarded"),
        ("zuul: {prefix: /a, SendResponseFilter.post.disable: true}".to_owned(), "did that part"),
        (
            "zuul: {prefix: /a, LoginFilter.pre.disable: false}".to_owned(),
            "switches on a Java filter",
        ),
        ("routes: [{uri: 'lb://shop'}]".to_owned(), "there are no routes"),
    ];
    for (yaml, expected) in faults {
        let message =
            format!("{:#}", table(&yaml).err().unwrap_or_else(|| panic!("accepted {yaml}")));
        assert!(message.contains(expected) && !message.contains("hunter2"), "{yaml}: {message}");
    }
}

#[test]
fn what_spring_drops_in_silence_is_warned_of() {
    let keys = "uri: 'lb://shop/v1', predicates: [Path=/a], filters: ['CircuitBreaker=name=a,fallbackUri=/b']";
    let Table { warnings, ignored, .. } =
        table(&(route(keys) + "\nspring.cloud.gateway.httpclient.pool.type: fixed")).unwrap();
    assert_eq!((warnings.len(), ignored.len()), (2, 1), "{warnings:?} {ignored:?}");
}

#[test]
fn ribbon_under_a_zuul_route_is_ignored_with_a_warning() {
    let table = table("zuul.routes.shop: {path: /a/**, ribbon.ReadTimeout: 5}").unwrap();
    assert!(table.warnings[0].contains("SERVICE.ribbon"), "{:?}", table.warnings);
}

#[test]
fn a_zuul_filter_that_is_switched_off_is_ignored() {
    let table = table("zuul: {prefix: /a, SendErrorFilter.error.disable: true}").unwrap();
    assert_eq!(table.ignored.len(), 1);
}

#[test]
fn the_rest_of_a_value_with_a_comma_is_not_taken_for_a_switch() {
    let table = table(&filtered("'AddResponseHeader=Cache-Control, no-cache, no-store'")).unwrap();
    assert!(table.warnings[0].contains("argument 3 is ignored"), "{:?}", table.warnings);
}

#[test]
fn zuuls_default_routes_have_each_services_own_time_limits() {
    let yaml = "
zuul.prefix: /api
stock.ribbon.ReadTimeout: 700
hystrix.command.default.execution.isolation.thread.timeoutInMilliseconds: 500
hystrix.command.orders.execution.isolation.thread.timeoutInMilliseconds: 900";
    let table = table(yaml).unwrap();
    let limits = table.routes().iter().map(|route| {
        let last: &dyn Any = &**route.filters.last().unwrap();
        let TimeLimit(limit) = last.downcast_ref().expect("the last filter is a time limit");
        (route.paths()[0], limit.as_millis())
    });
    let expected = [("/api/stock/**", 500), ("/api/orders/**", 900), ("/api/{service}/**", 500)];
    assert_eq!(limits.collect::<Vec<_>>(), expected);
}

#[test]
fn service_routes_come_after_a_guarded_route_of_any_order() {
    let yaml = "
spring.cloud.gateway:
  discovery.locator.enabled: true
  routes:
  - {id: guarded, order: 1, uri: 'lb://orders', predicates: [Path=/ORDERS/admin/**], filters: ['ForwardAuth=lb://auth']}
  - {id: open, order: 2, uri: 'lb://shop', predicates: [Method=GET]}";
    let table = table(yaml).unwrap();
    let ids: Vec<_> = table.routes().iter().map(|route| &*route.id).collect();
    assert_eq!(ids, ["guarded", "services", "open"]);
}

#[test]
fn every_prefix_is_read() {
    for prefix in spring::PREFIXES {
        let table = table(&filtered("").replace("spring.cloud.gateway", prefix)).unwrap();
        assert_eq!(find(&table, "", "/a"), Some("shop"), "{prefix}");
    }
    assert!(table("spring.cloud.gateway.routes: []").unwrap().routes().is_empty());
}

/// The plain meaning of a pattern whose parts are `a`, `b`, `*` and `**`.
fn model(pattern: &[&str], segments: &[&str]) -> bool {
    match (pattern, segments) {
        (["**", rest @ ..], _) => (0..=segments.len()).any(|taken| model(rest, &segments[taken..])),
        ([part, rest @ ..], [first, others @ ..]) => {
            ["*", first].contains(part) && model(rest, others)
        }
        _ => pattern.is_empty() && segments.is_empty(),
    }
}

fn words(
    choices: &'static [&'static str],
    most: usize,
) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(select(choices), 1..=most)
}

const PARTS: &[&str] = &["a", "b", "*", "**"];
const NAMES: &[&str] = &[
    "Path",
    "Host",
    "Header",
    "Weight",
    "Between",
    "RemoteAddr",
    "RewritePath",
    "SetPath",
    "StripPrefix",
    "Retry",
    "RedirectTo",
    "ForwardAuth",
    "AddRequestParameter",
    "SetResponseHeader",
    "RequestSize",
    "CircuitBreaker",
    "RewriteResponseHeader",
    "RewriteLocationResponseHeader",
    "AddRequestHeadersIfNotPresent",
    "SetRequestUri",
    "LocalResponseCache",
];
const SCRAPS: &[&str] = &[
    "/",
    "*",
    "{",
    "}",
    "{a}",
    "{*a}",
    "{a:",
    "(",
    ")",
    "$",
    "$1",
    "${",
    "\\",
    ",",
    ",",
    ",",
    "0",
    "503",
    "-1",
    "é",
    "%",
    "99999999999999999999",
    "5ms",
    "GET",
    "lb://a",
    ".",
    " ",
    "=",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_index_finds_the_first_route_that_matches(
        routes in prop::collection::vec((words(PARTS, 3), words(PARTS, 4)), 1..8),
        host in words(&["a", "b"], 3),
        path in words(&["a", "b"], 4),
    ) {
        let lines = routes.iter().enumerate().map(|(id, (host, path))| {
            let (host, path) = (host.join("."), path.join("/"));
            format!("\n- {{id: {id}, uri: 'no://op', predicates: ['Host={host}', 'Path=/{path}']}}")
        });
        let table = table(&format!("spring.cloud.gateway.routes:{}", lines.collect::<String>())).unwrap();
        let expected = routes.iter().position(|route| model(&route.0, &host) && model(&route.1, &path));
        let found = find(&table, &host.join("."), &format!("/{}", path.join("/")));
        prop_assert_eq!(found.map(|id| id.parse().unwrap()), expected);
    }

    #[test]
    fn any_definition_is_read_or_refused_by_name(name in select(NAMES), scraps in words(SCRAPS, 8)) {
        let definition = format!("'{name}={}'", scraps.concat());
        for yaml in [filtered(&definition), route(&format!("uri: 'no://op', predicates: [{definition}]"))] {
            match table(&yaml) {
                Ok(table) => _ = find(&table, "a.b", "/a/b"),
                Err(error) => prop_assert!(format!("{error:#}").contains("route"), "{yaml}: {error:#}"),
            }
        }
    }

    #[test]
    fn a_clean_path_has_no_dot_segment_and_stays_as_it_is(scraps in words(&["/", ".", "%2e", "%2F", ";", "a", "%"], 8)) {
        if let Ok(clean) = path::clean(&scraps.concat()) {
            prop_assert!(path::segments(&clean).iter().flat_map(|it| it.split('/')).all(|it| it != "." && it != ".."));
            prop_assert_eq!(path::clean(&clean).ok(), Some(clean.clone()));
        }
    }
}
