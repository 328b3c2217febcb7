//! `muster migrate check`, on projects laid out as real ones are.

use std::{fs, io::ErrorKind, net::TcpListener, path::Path};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Run, muster};

const GATEWAY_LIBRARY: &str = "org.springframework.cloud:spring-cloud-starter-gateway";
const GATEWAY_FILE: &str = "edge/src/main/resources/application.yml";
const ROUTES: &str =
    "spring.cloud.gateway.routes: [{id: shop, uri: 'lb://shop', predicates: [Path=/shop/**]}]\n";

struct Project(TempDir);

impl Project {
    fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    fn save(&self, path: &str, content: impl AsRef<[u8]>) -> Result<&Self> {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        fs::write(path, content)?;
        Ok(self)
    }

    fn pom(&self, module: &str, libraries: &[&str]) -> Result<&Self> {
        let each = libraries.iter().filter_map(|it| it.split_once(':')).map(|(group, artifact)| {
            format!("<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId></dependency>")
        });
        let pom =
            format!("<project><dependencies>{}</dependencies></project>", each.collect::<String>());
        self.save(&format!("{module}/pom.xml"), pom)
    }

    fn check(&self, flags: &str) -> Run {
        muster(&format!("migrate check {flags}")).arg(self.0.path())
    }
}

fn all<'a>(findings: &'a Value, field: &str) -> Vec<&'a Value> {
    findings.as_array().into_iter().flatten().map(|finding| &finding[field]).collect()
}

/// The lines that all of a server's decisions offer.
fn offered(server: &Value) -> String {
    let lines =
        all(&server["decisions"], "lines").into_iter().filter_map(Value::as_array).flatten();
    lines.filter_map(Value::as_str).map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn every_server_is_found_and_read_with_its_share_of_the_repository_and_nothing_is_contacted()
-> Result<()> {
    let (project, socket) = (Project::new()?, TcpListener::bind("127.0.0.1:0")?);
    let url = format!("http://{}", socket.local_addr()?);
    let client = |name: &str| {
        format!(
            "spring.application.name: {name}\nspring.cloud.config: {{uri: '{url}', password: '${{SECRET}}'}}"
        )
    };
    let shared =
        format!("eureka.client.serviceUrl.defaultZone: {url}/eureka/\nlogging.level.root: info");
    project
        .pom("settings", &["org.springframework.cloud:spring-cloud-config-server"])?
        .save(
            "settings/src/main/resources/application.properties",
            "\u{feff}spring.profiles.active=native\r\nspring.cloud.config.server.native.searchLocations=classpath:/shared\r\n",
        )?
        .save("settings/src/main/resources/shared/application.yml", shared)?
        .save("settings/src/main/resources/shared/edge.yml", format!("{ROUTES}spring.data.redis.url: {}", url.replace("http", "redis")))?
        .save("edge/build.gradle", format!("dependencies {{ implementation '{GATEWAY_LIBRARY}' }}"))?
        .save("edge/src/main/resources/bootstrap.yml", client("edge"))?
        .save("infra/eureka/src/main/kotlin/App.kt", "@EnableEurekaServer class App")?
        .save("infra/eureka/src/main/resources/bootstrap.yml", client("eureka") + "\nown.key: hunter2\n---\nspring.profiles: peer")?
        .pom("figures", &["org.springframework.cloud:spring-cloud-starter-netflix-turbine"])?
        .save("figures/src/main/resources/application.yml", "turbine.appConfig: shop")?
        .pom("shop", &["org.springframework.cloud:spring-cloud-starter-netflix-eureka-client"])?
        .save("shop/src/main/java/App.java", "// @EnableEurekaServer\n@RestController class App {}")?
        .save("shop/src/main/resources/application.yml", "eureka.server.enable-self-preservation: false")?;

    let report = project.check("").json(0).await?;
    let servers = &report["servers"];
    assert_eq!(all(servers, "module"), ["infra/eureka", "settings", "edge", "figures"]);
    assert_eq!(all(servers, "kind"), ["eureka", "config", "gateway", "turbine"]);
    assert_eq!(servers[2]["routes"], json!(["shop"]));
    assert_eq!(servers[0]["harmless"], json!(["logging.level.root"]));
    assert!(
        servers[3]["carried"]
            .as_array()
            .is_some_and(|keys| keys.contains(&json!("turbine.appConfig")))
    );

    let text = project.check("").out().await?;
    for phrase in [
        "bootstrap.yml --allow-anonymous",
        "did: own.key",
        "for: SECRET",
        "--profile: peer",
        "4 servers, 0 decisions",
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }
    assert!(!text.contains("hunter2"));
    socket.set_nonblocking(true)?;
    assert_eq!(socket.accept().map(drop).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    Ok(())
}

#[tokio::test]
async fn the_lines_offered_for_a_gateways_java_are_accepted() -> Result<()> {
    let security = r#"class Security { SecurityWebFilterChain chain(ServerHttpSecurity http) {
        return http.authorizeExchange(it -> it
            .pathMatchers("/public/**", "/").permitAll() /* .pathMatchers("/old").permitAll() */
            .pathMatchers(HttpMethod.POST, "/admin/**").hasRole("ops")
            .anyExchange().authenticated()).build(); } }"#;
    let routes = r#"class Routes { RouteLocator all(RouteLocatorBuilder builder) { return builder.routes()
        .route("cart", r -> r.path("/cart/**").filters(f -> f.stripPrefix(1).rewritePath("/(?<rest>.*)", "/v2/${rest}")
            .retry(3)).uri("lb://cart")).build(); } }"#;
    let file = format!("{ROUTES}spring.security.user.password: hunter2\n");
    let project = Project::new()?;
    project
        .pom("edge", &[GATEWAY_LIBRARY, "org.springframework.boot:spring-boot-starter-security"])?
        .save(GATEWAY_FILE, &file)?
        .save("edge/src/main/java/Security.java", security)?
        .save("edge/src/main/java/Routes.java", routes)?;

    let gateway = project.check("").json(1).await?["servers"][0].take();
    let lines =
        offered(&json!({ "decisions": gateway["decisions"].as_array().map(|all| &all[1..]) }));
    assert_eq!(
        all(&gateway["decisions"], "name"),
        [&Value::Null, &json!("Routes"), &json!("Security")]
    );
    assert_eq!(
        lines,
        r"muster.gateway.routes:
  - { id: 'cart', uri: 'lb://cart', predicates: ['Path=/cart/**'], filters: ['StripPrefix=1', 'RewritePath=/(?<rest>.*), /v2/$\{rest}'] }  # also restate: retry
muster.gateway.access:
  - { path: ['/public/**', '/'], allow: anyone }
  - { path: ['/admin/**'], methods: [POST], allow: authenticated, authorities: ['ROLE_ops'] }
  - { path: /**, allow: authenticated }
"
    );
    project.save(GATEWAY_FILE, format!("{file}{lines}"))?;
    assert_eq!(
        project.check("--decided routes").json(0).await?["servers"][0]["routes"],
        json!(["shop", "cart"])
    );

    // A rule that is not understood must not be dropped, or its paths would fall to a weaker one.
    project
        .save(GATEWAY_FILE, &file)?
        .save("edge/src/main/java/Security.java", security.replace(r#""/admin/**""#, "ADMIN"))?;
    let gateway = project.check("--decided routes").json(1).await?["servers"][0].take();
    let lines = offered(&json!({ "decisions": [gateway["decisions"][1]] }));
    assert!(lines.contains("allow: RESTATE }  # ") && lines.contains("Security.java:4"), "{lines}");
    project.save(GATEWAY_FILE, format!("{file}{lines}"))?;
    project.check("--decided routes").exits(1).await?;
    Ok(())
}

#[tokio::test]
async fn everything_that_needs_a_decision_is_listed_at_once() -> Result<()> {
    let file = "spring.config.import: optional:configserver:http://127.0.0.1:1\nspring.cloud.consul.host: a\n\
        security.oauth2.resource.userInfoUri: a\nspring.cloud.gateway.routes:\n\
        - {id: a, uri: '${A_URL}', predicates: [Path=/a], filters: [Tenant]}\n\
        - {id: b, uri: '${B_URL}', predicates: [Path=/b]}";
    let project = Project::new()?;
    project
        .pom("edge", &[GATEWAY_LIBRARY, "org.webjars:angularjs"])?
        .save(GATEWAY_FILE, file)?
        .save(
            "edge/src/main/java/Audit.java",
            "import a.KeyResolver;\nclass Audit implements GlobalFilter {}",
        )?
        .save(
            "edge/src/main/java/Owners.java",
            r#"@RestController @RequestMapping("/api/owners") class Owners {}"#,
        )?;

    let text =
        project.check("").exits(1).await?.out.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in [
        "Routes that carry over: b ",
        "[config-repo]",
        "does not speak to: spring.cloud.consul.host (edge/src/main/resources/application.yml:2)",
        "filter `Tenant`",
        "let everyone in: --ignore-spring-keys security.oauth2.resource.userInfoUri",
        "[Audit] edge/src/main/java/Audit.java:2 is a filter",
        "Path=/api/owners/**",
        "[webjars] Spring served /webjars/** from org.webjars:angularjs",
        "1 server, 7 decisions",
    ] {
        assert!(text.contains(phrase), "no {phrase:?} in {text}");
    }
    Ok(())
}

#[tokio::test]
async fn a_login_in_a_library_is_not_offered_allow_anonymous() -> Result<()> {
    let project = Project::new()?;
    project
        .pom(".", &["org.springframework.boot:spring-boot-starter-security"])?
        .pom("eureka", &["org.springframework.cloud:spring-cloud-starter-netflix-eureka-server"])?
        .save("eureka/src/main/resources/application.yml", "server.port: 8761")?;
    let text = project.check("").exits(1).await?.out;
    assert!(text.contains("[security]") && !text.contains("--allow-anonymous"), "{text}");
    project.check("").env("MUSTER_USER", "ann").env("MUSTER_PASSWORD", "pw").exits(0).await?;
    Ok(())
}

#[tokio::test]
async fn a_wrong_folder_or_a_broken_file_never_passes() -> Result<()> {
    let project = Project::new()?;
    project.check("").fails(66, &["there is no Eureka, config, gateway or Turbine server"]).await?;
    project.save("application.yml", ROUTES)?.check("").exits(0).await?;
    project.save("application.yml", "a: [")?.check("").fails(66, &["cannot tell whether"]).await?;
    project.pom("edge", &[GATEWAY_LIBRARY])?.save(GATEWAY_FILE, "a: [")?;
    project.check("--decided edge").exits(0).await?;
    assert!(project.check("").exits(1).await?.out.contains("application.yml"));
    project
        .save("edge/pom.xml", "<project></other>")?
        .check("")
        .fails(2, &["cannot parse", "pom.xml"])
        .await?;
    Ok(())
}
