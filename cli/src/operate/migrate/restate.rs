//! The gateway's lines for what a class says in its usual forms. They are a start for a person to review, and what they
//! cannot express is marked in them.

use super::java::{Call, Source};

const MATCHERS: [&str; 4] = ["pathMatchers", "requestMatchers", "antMatchers", "mvcMatchers"];
const MAPPINGS: [&str; 6] =
    ["RequestMapping", "GetMapping", "PostMapping", "PutMapping", "PatchMapping", "DeleteMapping"];
/// Predicates and filters whose arguments in Java are those of their short form, and hold no secret.
const PREDICATES: [&str; 2] = ["path", "host"];
const FILTERS: [&str; 5] =
    ["stripPrefix", "prefixPath", "setPath", "rewritePath", "removeRequestHeader"];
/// They only join the parts of a route.
const CONNECTIVES: [&str; 2] = ["and", "filters"];

pub(super) const DEFAULT_ACCESS: [&str; 2] =
    ["muster.gateway.access:", "  - { path: /**, allow: authenticated }"];

/// The rules of a security chain. One that is not understood gets `RESTATE`, which the gateway refuses, since leaving
/// it out could open a path.
pub(super) fn access(source: &Source) -> Vec<String> {
    let calls = source.calls();
    let mut lines = vec![DEFAULT_ACCESS[0].to_owned()];
    for call in &calls {
        let paths = match call.name {
            "anyExchange" | "anyRequest" => Some("path: /**".to_owned()),
            name if MATCHERS.contains(&name) => matched(call),
            _ => continue,
        };
        let next = calls.get(calls.partition_point(|it| it.start < call.end));
        lines.push(match paths.zip(next.and_then(allowed)) {
            Some((paths, allowed)) => format!("  - {{ {paths}, allow: {allowed} }}"),
            None => format!("  - {{ path: /**, allow: RESTATE }}  # {}", source.place(call.start)),
        });
    }
    if lines.len() == 1 { DEFAULT_ACCESS.map(String::from).into() } else { lines }
}

fn matched(call: &Call<'_>) -> Option<String> {
    let paths =
        Some(call.strings()).filter(|paths| !paths.is_empty()).unwrap_or(vec!["/**".into()]);
    match &call.others()[..] {
        [] => Some(format!("path: {}", list(&paths))),
        [method] => {
            let method = method.strip_prefix("HttpMethod.")?;
            let is_plain = method.bytes().all(|byte| byte.is_ascii_uppercase());
            is_plain.then(|| format!("path: {}, methods: [{method}]", list(&paths)))
        }
        _ => None,
    }
}

fn allowed(call: &Call<'_>) -> Option<String> {
    let prefix = match call.name {
        "permitAll" => return Some("anyone".into()),
        "authenticated" => return Some("authenticated".into()),
        "denyAll" => return Some("nobody".into()),
        "hasRole" | "hasAnyRole" => "ROLE_",
        "hasAuthority" | "hasAnyAuthority" => "",
        _ => return None,
    };
    let authorities: Vec<_> = call.strings().iter().map(|name| format!("{prefix}{name}")).collect();
    call.others().is_empty().then(|| format!("authenticated, authorities: {}", list(&authorities)))
}

/// The routes that a `RouteLocatorBuilder` is given.
pub(super) fn routes(source: &Source) -> Vec<String> {
    let (calls, mut lines) = (source.calls(), Vec::new());
    for (at, route) in calls.iter().enumerate().filter(|(_, call)| call.name == "route") {
        let (mut uri, mut predicates, mut filters, mut rest) =
            (None, Vec::new(), Vec::new(), Vec::new());
        for call in calls[at + 1..].iter().take_while(|call| call.start < route.end) {
            match (call.name, short_form(call)) {
                ("uri", Some(_)) => uri = call.strings().pop().filter(|uri| !uri.contains('@')),
                (name, Some(form)) if PREDICATES.contains(&name) => predicates.push(form),
                (name, Some(form)) if FILTERS.contains(&name) => filters.push(form),
                (name, _) if name.is_empty() || name == "uri" || CONNECTIVES.contains(&name) => {}
                (name, _) => rest.push(name),
            }
        }
        let id = route.strings().into_iter().next().filter(|_| route.arguments.starts_with('"'));
        let id = id.unwrap_or_else(|| format!("{}-{}", source.name, lines.len() + 1));
        let rest = if rest.is_empty() {
            String::new()
        } else {
            format!("  # also restate: {}", rest.join(", "))
        };
        lines.push(
            route_line(&id, uri.as_deref().unwrap_or("RESTATE"), &predicates, &filters) + &rest,
        );
    }
    under_routes(lines)
}

/// As in `StripPrefix=1`, if all the arguments are strings, or there is only a number.
fn short_form(call: &Call<'_>) -> Option<String> {
    let arguments = match (call.strings(), &call.others()[..]) {
        (strings, []) if !strings.is_empty() => strings.join(", ").replace("${", r"$\{"),
        (strings, [number]) if strings.is_empty() => number.parse::<u16>().ok()?.to_string(),
        _ => return None,
    };
    let (first, rest) = call.name.split_at_checked(1)?;
    Some(format!("{}{rest}={arguments}", first.to_uppercase()))
}

/// A route for the paths of a controller. One for a breaker's fallback needs no service behind it.
pub(super) fn controller(source: &Source) -> Vec<String> {
    let calls = source.calls();
    let mappings = calls.iter().filter(|call| MAPPINGS.contains(&call.name));
    let class = source.text.find("class ").unwrap_or_default();
    let mut paths = Vec::new();
    for mapping in mappings {
        let Some(path) = mapping.strings().into_iter().next() else { continue };
        let path = format!("/{}", path.trim_matches('/'));
        if mapping.start < class && path != "/" {
            paths = vec![format!("{path}/**")];
            break;
        }
        paths.push(path);
    }
    paths.dedup();
    if paths.is_empty() {
        return Vec::new();
    }
    let predicates = [format!("Path={}", paths.join(", "))];
    under_routes(vec![match source.name.to_lowercase().contains("fallback") {
        true => route_line(&source.name, "no://op", &predicates, &["SetStatus=503".into()]),
        false => route_line(&source.name, "lb://SERVICE", &predicates, &[]),
    }])
}

fn route_line(id: &str, uri: &str, predicates: &[String], filters: &[String]) -> String {
    let filters =
        if filters.is_empty() { String::new() } else { format!(", filters: {}", list(filters)) };
    format!(
        "  - {{ id: {}, uri: {}, predicates: {}{filters} }}",
        quoted(id),
        quoted(uri),
        list(predicates)
    )
}

fn under_routes(mut lines: Vec<String>) -> Vec<String> {
    if !lines.is_empty() {
        lines.insert(0, "muster.gateway.routes:".to_owned());
    }
    lines
}

fn list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(|item| quoted(item)).collect::<Vec<_>>().join(", "))
}

/// For YAML.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
