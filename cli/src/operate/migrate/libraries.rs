//! What a server's libraries and packaged files did, with no key to show for it.

use super::{
    project::{Kind, Module},
    report::{Finding, Report},
};
use crate::operate::output::quoted;

/// The name to decide it by, the kind of server that it matters to, parts of the library's name, and what to do.
const LIBRARIES: [(&str, Option<Kind>, &[&str], &str); 6] = [
    (
        "discovery",
        None,
        &["nacos", "starter-consul", "starter-zookeeper", "starter-kubernetes", "polaris"],
        "is for a registry or configuration store that Muster does not speak to. Register the services with Muster's \
         registry, and copy any settings that the store held into the file",
    ),
    (
        "bus",
        Some(Kind::Config),
        &["cloud-starter-bus", "cloud-bus", "config-monitor"],
        "told applications of changes through a broker. To have the server call their /actuator/refresh in its place, \
         start it with MUSTER_REFRESH_ENABLED=true",
    ),
    (
        "turbine-stream",
        Some(Kind::Turbine),
        &["turbine-stream", "turbine-amqp"],
        "took figures from a broker. Muster reads them from each instance, so have the applications expose \
         /actuator/hystrix.stream",
    ),
    (
        "api-docs",
        Some(Kind::Gateway),
        &["springdoc", "springfox", "knife4j"],
        "served API documentation from the gateway itself. Serve it from a service, and add a route for it",
    ),
    (
        "sentinel",
        Some(Kind::Gateway),
        &["alibaba-sentinel"],
        "limited traffic by rules of its own. Restate them with RequestRateLimiter and CircuitBreaker",
    ),
    (
        "boot-admin",
        None,
        &["admin-starter-server"],
        "ran Spring Boot Admin in this process. Give it a process of its own",
    ),
];

/// Spring serves or renders these too. A gateway serves only `static`.
const PAGE_FOLDERS: [&str; 4] = ["public", "resources", "META-INF/resources", "templates"];

pub(super) fn inspect(module: &Module, exports_spans: bool, report: &mut Report) {
    for (name, only, parts, advice) in LIBRARIES {
        if let Some(library) =
            module.library(parts).filter(|_| only.is_none_or(|it| it == report.kind))
        {
            report.decisions.push(Finding::new(format!("{library} {advice}")).named(name));
        }
    }
    if let Some(library) = module.library(&["zipkin"]).filter(|_| !exports_spans) {
        let text = format!(
            "{library} sent spans to a Zipkin that no active key names. To go on with that, add"
        );
        let line = "management.zipkin.tracing.endpoint: http://localhost:9411/api/v2/spans";
        report.notes.push(Finding::new(text).with(vec![line.to_owned()]));
    }
    if report.kind == Kind::Gateway {
        report.decisions.extend(webjars(module));
        for folder in PAGE_FOLDERS.into_iter().filter(|it| module.resources.join(it).is_dir()) {
            let text = format!(
                "the pages in {} are not served. Move plain files to the folder `static` beside it, and templates to a service",
                module.resources.join(folder).display()
            );
            report.decisions.push(Finding::new(text).named(folder));
        }
    }
}

fn webjars(module: &Module) -> Option<Finding> {
    let libraries = module.libraries.iter().filter(|it| it.starts_with("org.webjars"));
    let (locators, pages): (Vec<_>, Vec<_>) =
        libraries.map(String::as_str).partition(|it| it.contains("locator"));
    let folder = module.resources.join("static");
    if pages.is_empty() || folder.join("webjars").is_dir() {
        return None;
    }
    let folder = folder.to_string_lossy();
    let folder = quoted(&folder);
    let mut lines = vec![
        "unzip -qjo APP.jar 'BOOT-INF/lib/*' -d libs".to_owned(),
        "unzip -qo 'libs/*.jar' 'META-INF/resources/webjars/*' -d libs 2>/dev/null".to_owned(),
        format!("mkdir -p {folder} && cp -r libs/META-INF/resources/webjars {folder}/"),
    ];
    if !locators.is_empty() {
        // With a locator, pages leave the version out of their paths.
        lines.push(format!(
            "for version in {folder}/webjars/*/*/; do cp -r \"$version\". \"$version\"..; done"
        ));
    }
    let text = format!(
        "Spring served /webjars/** from {}. Without them, pages that load those scripts come up blank. Copy them out \
         of the gateway's built jar",
        pages.join(", ")
    );
    Some(Finding::new(text).named("webjars").with(lines))
}
