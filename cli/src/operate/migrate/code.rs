//! What a server's own classes did, none of which runs in Muster.

use std::sync::LazyLock;

use muster_properties::Environment;
use regex_lite::Regex;
use serde::de::IgnoredAny;

use super::{
    java::Source,
    project::{Kind, Module},
    report::{Finding, Report},
    restate,
};

/// The libraries that make a server ask for a login.
pub(super) const SECURITY_LIBRARIES: [&str; 6] =
    ["security", "oauth2", "okta", "keycloak", "shiro", "sa-token"];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Security,
    Authorities,
    Logout,
    Cors,
    Factory,
    Filter,
    Routes,
    Controller,
    Handlers,
    KeyResolver,
    Tuning,
    Errors,
    Backend,
    Listener,
}

/// The names that show each role, and the kind of server that it matters to, if only one.
const SIGNS: [(Role, Option<Kind>, &str); 14] = [
    (
        Role::Security,
        None,
        r"Security(Web)?FilterChain|(WebSecurity|ResourceServer)ConfigurerAdapter|@Enable(OAuth2Sso|ResourceServer|Web(Flux)?Security)",
    ),
    (
        Role::Authorities,
        Some(Kind::Gateway),
        r"Jwt(Authentication|GrantedAuthorities)Converter|GrantedAuthoritiesMapper",
    ),
    (Role::Logout, Some(Kind::Gateway), r"OidcClientInitiated(Server)?LogoutSuccessHandler"),
    (Role::Cors, Some(Kind::Gateway), r"Cors(Web)?Filter|CorsRegistry|CorsConfigurationSource"),
    (
        Role::Factory,
        Some(Kind::Gateway),
        r"(extends|implements|:)\s*\w*(GatewayFilter|RoutePredicate)Factory\b",
    ),
    (
        Role::Filter,
        None,
        r"\b(GlobalFilter|WebFilter|ZuulFilter|OncePerRequestFilter|GenericFilterBean|FilterRegistrationBean|HandlerInterceptor|HttpHeadersFilter)\b|implements\s+Filter\b",
    ),
    (
        Role::Routes,
        Some(Kind::Gateway),
        r"\b(RouteLocatorBuilder|RouteDefinitionRepository|RouteDefinitionWriter|PatternServiceRouteMapper|SimpleRouteLocator|HandlerFunctions)\b|\bhttp\(\)|implements\s+Route(Definition)?Locator\b",
    ),
    (Role::Controller, None, r"@(Rest)?Controller\b"),
    (Role::Handlers, None, r"\bRouterFunction<"),
    (Role::KeyResolver, Some(Kind::Gateway), r"\bKeyResolver\b"),
    (
        Role::Tuning,
        Some(Kind::Gateway),
        r"Customizer<\w*CircuitBreakerFactory|\bHttpClientCustomizer\b|@(LoadBalancer|Ribbon)Clients?\b|\bReactorServiceInstanceLoadBalancer\b",
    ),
    (
        Role::Errors,
        Some(Kind::Gateway),
        r"WebExceptionHandler\b|\bDefaultErrorAttributes\b|FallbackProvider\b",
    ),
    (
        Role::Backend,
        Some(Kind::Config),
        r"Environment(Repository|Encryptor)\b|\bTextEncryptor(Locator)?\b",
    ),
    (Role::Listener, Some(Kind::Eureka), r"\bEurekaInstance\w+Event\b"),
];

static PATTERNS: LazyLock<[Regex; 14]> =
    LazyLock::new(|| SIGNS.map(|(.., pattern)| Regex::new(pattern).expect("it is valid")));
static RESOLVER_BEAN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"KeyResolver\s+(\w+)\s*\(|fun\s+(\w+)\([^)]*\)\s*:\s*KeyResolver")
        .expect("it is valid")
});

/// What the server's settings already stand in for.
#[derive(Default)]
pub(super) struct Restated {
    /// A gateway has access rules, or another server has credentials.
    pub(super) login: bool,
    /// The keys name a collector for spans.
    pub(super) collector: bool,
    /// The keys of the server's files.
    pub(super) keys: Environment,
}

impl Restated {
    fn has(&self, key: &str) -> bool {
        matches!(self.keys.get(key), Ok(Some(IgnoredAny)))
    }
}

/// Whether anything in the build or the sources asks for a login.
pub(super) fn has_login(module: &Module) -> bool {
    module.library(&SECURITY_LIBRARIES).is_some() || module.sources.iter().any(is_security)
}

fn is_security(source: &Source) -> bool {
    PATTERNS[0].is_match(&source.text)
}

pub(super) fn inspect(module: &Module, restated: &Restated, report: &mut Report) {
    let kind = report.kind;
    if let Some(library) = module.library(&SECURITY_LIBRARIES)
        && !restated.login
        && !module.sources.iter().any(is_security)
    {
        let lines = restate::DEFAULT_ACCESS.map(String::from).into();
        let (advice, lines) = login_advice(kind, lines);
        let text = format!("{library} makes the server ask for a login. {advice}");
        report.decisions.push(Finding::new(text).named("security").with(lines));
    }
    for source in &module.sources {
        let signs = SIGNS
            .iter()
            .zip(&*PATTERNS)
            .filter(|((_, only, _), _)| only.is_none_or(|it| it == kind));
        let found = signs
            .filter_map(|((role, ..), pattern)| Some((*role, pattern.find(&source.text)?.start())));
        let found: Vec<_> = found.collect();
        let has = |wanted| found.iter().any(|(role, _)| *role == wanted);
        for &(role, offset) in &found {
            // These are how the other role is written, and no second matter.
            if (role == Role::Handlers && has(Role::Routes))
                || (role == Role::Filter && has(Role::Factory))
            {
                continue;
            }
            let (text, lines) = advice(role, kind, source);
            let is_settled = match role {
                Role::Security => restated.login,
                Role::Authorities => restated.has("muster.gateway.authorities"),
                Role::Logout => restated.has("muster.gateway.post-logout-redirect-uri"),
                Role::KeyResolver => restated.has("muster.gateway.key-resolvers"),
                // The gateway itself refuses each route that names one.
                Role::Factory => true,
                _ => false,
            };
            let place = source.place(offset);
            match (is_settled, role) {
                (false, _) => {
                    let finding = Finding::new(format!("{place} {text}"));
                    report.decisions.push(finding.named(&source.name).with(lines));
                }
                (true, Role::Factory) => report.notes.push(Finding::new(format!("{place} {text}"))),
                (true, _) => report.notes.push(Finding::new(format!(
                    "{place} does not run, and settings have taken its place. Check that they say the same"
                ))),
            }
        }
    }
}

fn login_advice(kind: Kind, access: Vec<String>) -> (&'static str, Vec<String>) {
    match kind {
        Kind::Gateway => ("Say who may pass, or every route is open to everyone", access),
        _ => (
            "Set MUSTER_USER and MUSTER_PASSWORD to what its clients send, or list `users` in --settings",
            Vec::new(),
        ),
    }
}

/// The rest of a sentence that begins with the class's place, and the lines to add.
fn advice(role: Role, kind: Kind, source: &Source) -> (String, Vec<String>) {
    let lines = |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| line.to_string()));
    let is_gateway = kind == Kind::Gateway;
    let (text, lines) = match role {
        Role::Security => {
            let (advice, lines) = login_advice(kind, restate::access(source));
            return (format!("is a security chain. {advice}"), lines);
        }
        Role::Authorities => (
            "turns a token's claims into authorities. Name the claims, as here for Keycloak",
            lines(&["muster.gateway.authorities: [{ claim: realm_access.roles, prefix: ROLE_ }]"]),
        ),
        Role::Logout => (
            "logs users out at the provider too. Say where they go afterwards",
            lines(&["muster.gateway.post-logout-redirect-uri: URL"]),
        ),
        Role::Cors => (
            "has CORS rules. Restate them",
            lines(&[
                "spring.cloud.gateway.globalcors.cors-configurations:",
                "  '[/**]': { allowed-origins: [ORIGIN], allowed-methods: '*', allowed-headers: '*' }",
            ]),
        ),
        Role::Factory => (
            "is a filter or predicate in code, so a route that names it needs a stand-in",
            Vec::new(),
        ),
        Role::Filter if is_gateway => (
            "is a filter that every request passed. Restate it with stock filters, muster.gateway.access or \
             muster.gateway.claim-headers, or move it to a service that ForwardAuth asks",
            lines(&["spring.cloud.gateway.default-filters:", "  - ForwardAuth=lb://SERVICE/PATH"]),
        ),
        Role::Filter => (
            "is a filter that every request passed. If it decided who may pass, restate it as `users` in --settings",
            Vec::new(),
        ),
        Role::Routes => ("makes routes in code. List them", restate::routes(source)),
        Role::Controller if is_gateway => (
            "is a controller, and its paths would answer 404. Move it to a service, or answer them with a route",
            restate::controller(source),
        ),
        Role::Handlers if is_gateway => (
            "answers requests in code. The folder `static` is served without it; anything else needs a route",
            Vec::new(),
        ),
        Role::Controller | Role::Handlers => {
            ("answers requests in code. Move it to a service, or do without its paths", Vec::new())
        }
        Role::KeyResolver => (
            "says whose allowance a rate limit uses. Choose address, route, principal, header:NAME or claim:NAME",
            resolvers(source),
        ),
        Role::Tuning => (
            "tunes breakers, balancing or connections in code. Restate what matters in keys, such as",
            lines(&["resilience4j.timelimiter.configs.default.timeout-duration: DURATION"]),
        ),
        Role::Errors => (
            "shapes the answers to failures. Clients will get Spring's default body, unless a CircuitBreaker's \
             fallbackUri leads elsewhere",
            Vec::new(),
        ),
        Role::Backend => (
            "changes where values come from, or how they are decrypted. Move the values to git, a folder, Vault or SQL",
            Vec::new(),
        ),
        Role::Listener => {
            ("listens for registrations. `muster watch --json` prints each change", Vec::new())
        }
    };
    (text.to_owned(), lines)
}

fn resolvers(source: &Source) -> Vec<String> {
    let beans = RESOLVER_BEAN.captures_iter(&source.text).map(|found| found.extract::<1>().1[0]);
    let mut beans: Vec<_> = beans.collect();
    if beans.is_empty() {
        beans.push(&source.name);
    }
    let each = beans.iter().map(|bean| format!("muster.gateway.key-resolvers.{bean}: KEY"));
    let default = format!(
        "spring.cloud.gateway.filter.request-rate-limiter.default-key-resolver: '#{{@{}}}'",
        beans[0]
    );
    // Spring gives a lone bean to every filter that names none.
    each.chain((beans.len() == 1).then_some(default)).collect()
}
