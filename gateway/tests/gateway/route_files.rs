use std::{fs, io::Read};

use anyhow::Result;
use muster_harness::mirror::{Backend, exchange};

use crate::support::{Gateway, everything};

#[tokio::test]
async fn each_predicate_and_filter_does_what_its_script_says() -> Result<()> {
    let backend = Backend::mirror().await?;
    let gateway =
        Gateway::start(&backend.url(), &fs::read_to_string("tests/gateway/routes.yml")?).await?;
    gateway.check(&fs::read_to_string("tests/gateway/routes.txt")?).await?;

    let lines = exchange(gateway.addr(), "GET /headers").await?;
    let order: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix("> x-order: ")).collect();
    assert_eq!(order, ["default-1", "route-1", "default-2"]);
    Ok(())
}

#[tokio::test]
async fn an_untrusted_peers_forwarding_headers_are_replaced_before_any_route_sees_them()
-> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = "
server.forward-headers-strategy: none
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: [Header=X-Forwarded-For], filters: [SetStatus=418]}
- {uri: '${backend}', predicates: [Path=/**], filters: ['AddRequestHeader=X-Gateway, yes']}";
    let script = "
        GET /a | x-forwarded-for: 127.9.9.9 | forwarded: for=127.9.9.9 | x-forwarded-prefix: /x => > x-forwarded-for: 127.0.0.1 | !> x-forwarded-for: 127.9 | !> forwarded: for | !> x-forwarded-prefix
        GET /a | x-real-ip: 127.9.9.9 | x_forwarded_for: 127.9.9.9 => !> x-real-ip | !> x_
        GET /a | connection: x-gateway => > x-gateway: yes
        GET /a | connection: upgrade | upgrade: h2c => status 200 | !> upgrade
        GET /a | host: a\";for=b => status 400";
    Gateway::start(&backend.url(), routes).await?.check(script).await
}

#[tokio::test]
async fn a_rewrite_cannot_make_a_dot_segment_or_a_header_line() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = "
spring.cloud.gateway.routes:
- {uri: '${backend}', predicates: ['Path=/name/{x}'], filters: ['SetRequestHeader=X-Name, {x}', 'SetPath=/to/{x}']}
- {uri: '${backend}', predicates: [Path=/api*/**], filters: ['RewritePath=/api(.*), /public/$1']}";
    let script = "
        GET /api../secret => status 400
        GET /name/a%0D%0Ab => status 400
        GET /name/caf%C3%A9 => > x-name: café | sent GET /to/caf%C3%A9
        GET /name/a%2Fb%3Fc => sent GET /to/a%2Fb%3Fc
        GET //name/;x/a => sent GET /to/a";
    Gateway::start(&backend.url(), routes).await?.check(script).await
}

#[tokio::test]
async fn weights_share_a_groups_requests() -> Result<()> {
    let routes = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: ['Weight=g, 1'], filters: [SetStatus=201]}
- {uri: 'no://op', predicates: ['Weight=g, 3'], filters: [SetStatus=202]}";
    let gateway = Gateway::start("none", routes).await?;
    let mut counts = [0; 2];
    for _ in 0..400 {
        let status = exchange(gateway.addr(), "GET /").await?.remove(0);
        counts[["status 201", "status 202"].iter().position(|it| *it == status).expect(&status)] +=
            1;
    }
    assert!((45..160).contains(&counts[0]), "{counts:?}");
    Ok(())
}

#[tokio::test]
async fn zuuls_routes_strip_and_keep_sensitive_headers_back() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = format!(
        "
zuul:
  prefix: /api
  ignoredServices: '*'
  ignoredPatterns: /**/admin/**
  routes:
    rest: {{path: /**, url: '${{backend}}/rest'}}
    users: {{url: '${{backend}}/v1/'}}
    auth:
      path: /uaa/**
      url: ${{backend}}
      stripPrefix: false
      sensitiveHeaders:
    own: {{url: '${{backend}}', sensitive-headers: X-Private}}
    stock: /goods/**
    local: {{url: 'forward:/api/users'}}
stock.ribbon.listOfServers: {}",
        backend.url()
    );
    let script = "
        GET /api/users/7?a=b | cookie: a=b | authorization: x | reply-header: set-cookie=c => sent GET /v1/7?a=b | !> cookie | !> authorization | !< set-cookie | !> forwarded
        GET /api/uaa/token | cookie: a=b | reply-header: set-cookie=c => sent GET /uaa/token | > cookie: a=b | < set-cookie: c
        GET /api/own/a | cookie: a=b | x-private: 1 => > cookie: a=b | !> x-private
        GET /api/goods/1 => sent GET /1 | > x-forwarded-prefix: /api/goods
        GET /api/local/7 => sent GET /v1/7
        GET /api/other => sent GET /rest/other
        GET /api/users/admin/x => status 404
        GET /users/7 => status 404";
    Gateway::start(&backend.url(), &routes).await?.check(script).await
}

#[tokio::test]
async fn hystrixs_time_limit_holds_for_zuuls_routes_to_services() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = "
zuul.routes: {stock: /stock/**, patient: /patient/**, plain.url: '${backend}'}
stock.ribbon.listOfServers: ${backend}
patient.ribbon.listOfServers: ${backend}
hystrix.command:
  default.execution.isolation.thread.timeoutInMilliseconds: 200
  patient.execution.timeout.enabled: false";
    let script = "
        GET /stock/a | reply-after: 5000 => status 504
        GET /patient/a | reply-after: 400 => status 200
        GET /plain/a | reply-after: 400 => status 200";
    Gateway::start(&backend.url(), routes).await?.check(script).await
}

#[tokio::test]
async fn a_path_prefix_comes_before_every_route() -> Result<()> {
    let backend = Backend::mirror().await?;
    let gateway = Gateway::with(&backend.url(), &everything(""), |settings| {
        settings.server.path_prefix = "/edge".to_owned();
        Ok(())
    })
    .await?;
    let script = "
        GET /edge/a?b => sent GET /a?b | > x-forwarded-prefix: /edge
        GET /edge => sent GET /
        GET /edgeway => status 404";
    gateway.check(script).await
}

#[tokio::test]
async fn a_new_trace_is_passed_on_only_if_the_file_says_how_many_to_sample() -> Result<()> {
    let backend = Backend::mirror().await?;
    for (keys, flags) in [
        ("", None),
        ("management.tracing.sampling.probability: 1.0", Some("01")),
        ("spring.sleuth.sampler.probability: 0", Some("00")),
    ] {
        let gateway =
            Gateway::start(&backend.url(), &format!("{}\n{keys}", everything(""))).await?;
        let lines = exchange(gateway.addr(), "GET /").await?;
        let trace = lines.iter().find_map(|line| line.strip_prefix("> traceparent: "));
        assert_eq!(trace.and_then(|trace| trace.rsplit('-').next()), flags, "{keys}");
    }
    Ok(())
}

#[tokio::test]
async fn an_expression_that_runs_out_of_steps_lets_no_later_route_or_rule_decide() -> Result<()> {
    let routes = "
muster.gateway.access:
- {path: '/ruled/{x:(?!(a+)+b).*}', allow: nobody}
- {path: /**, allow: anyone}
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: ['Header=X-Name, (?!(a+)+b).*'], filters: [SetStatus=401]}
- {uri: 'no://op', predicates: ['Path=/guarded/{x:(?!(a+)+b).*}'], filters: [SetStatus=401]}
- {uri: 'no://op', predicates: [Path=/**], filters: ['RewritePath=/hide/(?!(a+)+b), /']}";
    let long = "a".repeat(60);
    let script = format!(
        "GET / | x-name: aaa => status 401
        GET / | x-name: {long}b => status 200
        GET / | x-name: {long} => status 400
        GET /guarded/aaa => status 401
        GET /guarded/{long} => status 400
        GET /ruled/{long} => status 400
        GET /hide/{long} => status 400"
    );
    Gateway::start("none", routes).await?.check(&script).await
}

#[tokio::test]
async fn a_compressed_response_unpacks_to_what_the_backend_sent() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = everything("") + "\nserver.compression.enabled: true";
    let gateway = Gateway::start(&backend.url(), &routes).await?;
    let text: String = (0..100_000).map(|number| format!("{number} ")).collect();
    let request = reqwest::Client::new().post(gateway.url("/")).body(text.clone());
    let response = request
        .header("accept-encoding", "br, gzip;q=0.5")
        .header("reply-header", "content-type=application/json")
        .header("reply-header", "etag=\"7\"")
        .send()
        .await?;
    assert_eq!(response.headers()["etag"], "W/\"7\"");
    let (packed, mut unpacked) = (response.bytes().await?, String::new());
    flate2::read::GzDecoder::new(&*packed).read_to_string(&mut unpacked)?;
    assert!(unpacked.ends_with(&text) && packed.len() < text.len() / 2);
    Ok(())
}

#[tokio::test]
async fn the_keys_for_every_route_do_what_their_script_says() -> Result<()> {
    let backend = Backend::mirror().await?;
    let gateway =
        Gateway::start(&backend.url(), &fs::read_to_string("tests/gateway/keys.yml")?).await?;
    gateway.check(&fs::read_to_string("tests/gateway/keys.txt")?).await
}

#[tokio::test]
async fn a_cache_passes_no_guard_mixes_no_users_and_keeps_to_its_limits() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = "
spring.cloud.gateway.routes:
- uri: ${backend}
  predicates: [Path=/user]
  filters: [LocalResponseCache, RemoveRequestHeader=X-User, 'MapRequestHeader=X-Key, X-User', RequestHeaderSize=30B]
- {uri: '${backend}', predicates: [Path=/small], filters: ['LocalResponseCache=10m, 100B']}
- {uri: '${backend}', predicates: [Path=/brief], filters: [LocalResponseCache=1ns]}
- {uri: 'forward:/user', predicates: [Path=/forward], filters: [LocalResponseCache]}";
    let script = "
        GET /user | x-key: a | reply-try: a => try 1
        GET /user | x-key: b | reply-try: a => try 2 | > x-user: b
        GET /user | x-key: a | reply-try: a => try 1
        GET /user | x-key: c | x-user: c => > x-user: c
        GET /user | x-key: d | x-user: d => > x-user: d
        GET /user | x-key: a | x-long: 123456789012345678901234567890 => status 431
        GET /forward => status 200
        GET /forward | x-long: 123456789012345678901234567890 => status 431
        GET /small | reply-try: b => try 1
        GET /small | reply-try: b => try 2
        GET /brief | reply-try: c => try 1
        GET /brief | reply-try: c => try 2";
    Gateway::start(&backend.url(), routes).await?.check(script).await
}

#[tokio::test]
async fn a_request_goes_to_its_own_url_and_a_variable_cannot_change_the_host() -> Result<()> {
    let backend = Backend::mirror().await?;
    let (url, port) = (backend.url(), backend.url().replace("http://127.0.0.1:", ""));
    let routes = "
spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: [Path=/header], filters: [RequestHeaderToRequestUri=X-To]}
- {uri: 'no://op', predicates: ['Path=/port/{p}'], filters: ['SetRequestUri=http://127.0.0.1:{p}/fixed']}";
    let script = format!(
        "GET /header?a | x-to: {url}/b?c => sent GET /b?c
        GET /header | x-to: {url}/b/../c => status 400
        GET /header | x-to: lb://orders/a => status 200 | !sent
        GET /port/{port} => sent GET /fixed
        GET /port/{port}%2Fother%3F => !sent
        GET /port/1@127.0.0.1:{port} => !sent"
    );
    Gateway::start(&url, routes).await?.check(&script).await
}

#[tokio::test]
async fn json_that_cannot_be_read_whole_is_refused() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = everything("'RemoveJsonAttributesResponseBody=id, true'")
        + "\nspring.codec.max-in-memory-size: 300B";
    let json = "GET / | reply-header: content-type=application/json";
    let (long, deep) = ("1".repeat(301), "[".repeat(100) + &"]".repeat(100));
    let script = format!(
        "{json} | reply-body: {long} => status 502
        {json} | reply-body: {deep} => status 502
        {json} | reply-body: 1 | reply-header: content-encoding=br => status 502
        GET / | range: bytes=0-5 | accept-encoding: gzip => !> range | !> accept-encoding"
    );
    Gateway::start(&backend.url(), &routes).await?.check(&script).await
}

#[tokio::test]
async fn websockets_can_be_limited_to_origins_or_switched_off() -> Result<()> {
    let backend = Backend::mirror().await?;
    let socket = "GET / | connection: upgrade | upgrade: websocket";
    let routes = everything("")
        + "\nspring.cloud.gateway.websocket.allowed-origin-patterns: https://*.shop.test";
    let script = format!(
        "{socket} | origin: https://eu.shop.test => > upgrade: websocket
        {socket} | origin: http://gateway.test => > upgrade: websocket
        {socket} | origin: https://other.test => status 403
        GET / | origin: https://other.test => status 200"
    );
    Gateway::start(&backend.url(), &routes).await?.check(&script).await?;
    let routes =
        everything("") + "\nspring.cloud.gateway.global-filter.websocket-routing.enabled: false";
    Gateway::start(&backend.url(), &routes)
        .await?
        .check(&format!("{socket} => status 200 | !> upgrade"))
        .await
}

#[tokio::test]
async fn the_mvc_gateways_names_and_arguments_are_read() -> Result<()> {
    let backend = Backend::mirror().await?;
    let routes = "
spring.cloud.gateway.server.webmvc:
  x-forwarded-request-headers-filter.port-enabled: false
  routes-map:
    shop:
      predicates: [path=/shop/**, Cookie=kind]
      filters:
      - uri=${backend}
      - stripPrefix=1
      - PreserveHost
      - AdaptCachedBody
      - Retry=2,CLIENT_ERROR,POST
      - {name: AddRequestHeader, args: {name: X-A, values: '1,2'}}
      - {name: SetStatus, args: {statusCode: 202}}";
    let script = "
        POST /shop/a | cookie: kind=1 | reply-status: 409 | reply-try: a => status 202 | sent POST /a | try 3 | > host: gateway.test | > x-a: 1 | > x-a: 2 | !> x-forwarded-port
        GET /shop/a => status 404";
    Gateway::start(&backend.url(), routes).await?.check(script).await
}

#[tokio::test]
async fn a_request_with_no_version_matches_no_version() -> Result<()> {
    let routes = "spring.webflux.apiversion.use.header: X-Version
spring.cloud.gateway.routes: [{uri: 'no://op', predicates: [Version=1+]}]";
    let gateway = Gateway::start("${dead}", routes).await?;
    gateway.check("GET / => status 404\nGET / | x-version: 2 => status 200").await
}

#[tokio::test]
async fn a_path_with_no_pattern_matches_nothing() -> Result<()> {
    let routes = "spring.cloud.gateway.routes:
- {uri: 'no://op', predicates: ['Path=, '], filters: [SetStatus=201]}
- {uri: 'no://op', predicates: ['Path=/a, '], filters: [SetStatus=202]}";
    let gateway = Gateway::start("${dead}", routes).await?;
    gateway.check("GET / => status 404\nGET /a => status 202").await
}
