//! The requests. The deliberate differences come last, since they leave the two servers with different registries.

use serde_json::{Value, json};

use super::{Step, send};

pub(super) fn steps() -> Vec<Step> {
    [
        empty_registry(),
        registrations(),
        refused_registrations(),
        heartbeats(),
        edits(),
        replication(),
        differences(),
    ]
    .concat()
}

fn instance(app: &str, id: &str, fields: Value) -> Value {
    let mut instance = json!({
        "instanceId": id, "hostName": "localhost", "app": app, "ipAddr": "127.0.0.1", "status": "UP",
        "port": {"$": 8080, "@enabled": "true"}, "securePort": {"$": 443, "@enabled": "false"},
        "dataCenterInfo": {"@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", "name": "MyOwn"},
        "leaseInfo": {"renewalIntervalInSecs": 20, "durationInSecs": 900},
        "vipAddress": app, "lastDirtyTimestamp": "1000",
    });
    let all = instance.as_object_mut().expect("an object");
    all.extend(fields.as_object().expect("an object").clone());
    all.retain(|_, value| *value != "(absent)");
    instance
}

fn register(app: &str, id: &str, fields: Value) -> Step {
    send(format!("POST apps/{app}")).json(&json!({"instance": instance(app, id, fields)}))
}

/// Reads each path as JSON and as XML.
fn read(paths: &[&str]) -> Vec<Step> {
    paths
        .iter()
        .flat_map(|path| [send(format!("GET {path}")).in_json(), send(format!("GET {path}"))])
        .collect()
}

fn send_all(lines: &[&str]) -> Vec<Step> {
    lines.iter().copied().map(send).collect()
}

fn empty_registry() -> Vec<Step> {
    read(&[
        "apps",
        "apps/",
        "v2/apps",
        "apps/delta",
        "apps/CART",
        "apps/CART/a",
        "instances/a",
        "vips/cart",
        "svips/cart",
    ])
}

fn registrations() -> Vec<Step> {
    let from_spring = json!({
        "appGroupName": "shop", "sid": "na", "homePageUrl": "http://localhost:8080/", "secureHealthCheckUrl": null,
        "statusPageUrl": "http://localhost:8080/actuator/info?a=1&b=2", "healthCheckUrl": "http://localhost:8080/health",
        "secureVipAddress": "cart", "countryId": 1, "overriddenStatus": "UNKNOWN", "isCoordinatingDiscoveryServer": false,
        "lastUpdatedTimestamp": 7, "lastDirtyTimestamp": 1000, "actionType": null, "asgName": null,
        "metadata": {"management.port": "8080", "git_sha": "a<b>\"'", "a/b$": "", "9lives": "é", "地区": "東", "weight": "5"},
    });
    let from_node = json!({
        "leaseInfo": "(absent)", "securePort": "(absent)", "vipAddress": "web,cart",
        "port": {"$": "3000", "@enabled": true}, "metadata": {"version": 1.5, "canary": true},
        "dataCenterInfo": {"@class": "com.netflix.appinfo.MyDataCenterInfo", "name": "MyOwn"},
    });
    let on_amazon = json!({
        "status": "STARTING", "asgName": "shop-v1", "sid": "s1", "countryId": 44, "securePort": {"$": 8443, "@enabled": "true"},
        "dataCenterInfo": {"@class": "com.netflix.appinfo.AmazonInfo", "name": "Amazon", "metadata": {"availability-zone": "eu-1a"}},
    });
    let from_go = "<instance><instanceId>go:1</instanceId><hostName>localhost</hostName><app>shop</app>
        <ipAddr>127.0.0.1</ipAddr><vipAddress>shop</vipAddress><secureVipAddress></secureVipAddress><status>down</status>
        <port enabled=\"true\">9000</port><securePort enabled=\"false\">0</securePort>
        <dataCenterInfo><name>MyOwn</name></dataCenterInfo><lastDirtyTimestamp>1000</lastDirtyTimestamp>
        <leaseInfo><renewalIntervalInSecs>0</renewalIntervalInSecs><durationInSecs>0</durationInSecs></leaseInfo>
        <metadata><git__sha>a&amp;b</git__sha></metadata></instance>";
    let writes = vec![
        register("cart", "h:cart:80", from_spring),
        register(
            "cart",
            "plain",
            json!({"metadata": {"@class": "java.util.Collections$EmptyMap"}}),
        ),
        register("web", "node", from_node),
        register("shop", "i-1", on_amazon),
        send("POST v2/apps/Shop/").body("application/xml; charset=UTF-8", from_go),
    ];
    let lists = [
        "apps",
        "apps?regions=eu",
        "apps/delta",
        "apps/cart",
        "apps/SHOP/",
        "vips/cart",
        "vips/CART",
        "svips/cart",
    ];
    let singles = [
        "apps/CART/h:cart:80",
        "apps/cart/h%3Acart%3A80",
        "apps/CART/PLAIN",
        "instances/node",
        "instances/i-1",
    ];
    [writes, read(&lists), read(&singles)].concat()
}

fn refused_registrations() -> Vec<Step> {
    let with = |fields| register("cart", "bad", fields);
    vec![
        with(json!({"hostName": "(absent)"})).with_error_text(),
        with(json!({"ipAddr": ""})).with_error_text(),
        with(json!({"app": "shop"})).with_error_text(),
        with(json!({"dataCenterInfo": "(absent)"})).with_error_text(),
        with(json!({"app": "(absent)"})),
        send("POST apps/cart").body("application/json", "{\"instance\": {"),
        send("POST apps/cart").body("application/xml", "<instance><app>"),
        send("POST apps/cart").body("text/xml", "<instance/>"),
        send("PUT asg/shop-v1/status?value=DISABLED"),
        send("GET apps/CART/bad"),
    ]
}

fn heartbeats() -> Vec<Step> {
    let as_peer = |line| send(line).header("x-netflix-discovery-replication", "true").in_json();
    let mut steps = send_all(&[
        "PUT apps/CART/plain",
        "PUT apps/cart/plain?status=DOWN&lastDirtyTimestamp=1000",
        "PUT apps/CART/plain?lastDirtyTimestamp=999",
        "PUT apps/CART/plain?lastDirtyTimestamp=1001",
        "PUT apps/CART/nobody",
        "PUT apps/NOTHING/plain",
    ]);
    steps.extend([
        send("PUT apps/CART/plain").json(&json!({})),
        as_peer("PUT apps/CART/plain?lastDirtyTimestamp=1000"),
        as_peer("PUT apps/CART/plain?lastDirtyTimestamp=999"),
        register("cart", "lost", json!({"status": "UNKNOWN"})),
        send("PUT apps/CART/lost"),
        send("DELETE apps/CART/lost"),
        send("DELETE apps/CART/lost"),
    ]);
    steps
}

fn edits() -> Vec<Step> {
    let check = || send("GET apps/CART/plain").in_json();
    let again = |status| register("cart", "plain", json!({"status": status}));
    let mut steps = send_all(&[
        "PUT apps/CART/nobody/status?value=UP",
        "DELETE apps/CART/nobody/status",
        "PUT apps/CART/nobody/metadata?k=v",
        "DELETE apps/CART/plain/status?value=DOWN",
    ]);
    for write in [
        send("PUT apps/CART/plain/status?value=OUT_OF_SERVICE"),
        send("PUT apps/CART/plain?status=UP"),
        again("UP"),
        again("DOWN"),
        again("UP"),
        send("DELETE apps/CART/plain/status?value=UP"),
        send("PUT apps/CART/plain/status?value=DOWN"),
        send("DELETE apps/CART/plain"),
        again("UP"),
    ] {
        steps.extend([write, check()]);
    }
    steps.extend([
        send("PUT apps/CART/h:cart:80/metadata?colour=sky+blue&colour=red&weight=7"),
        send("GET apps/CART/h:cart:80").differs("Metadata edits", "MODIFIED"),
        send("PUT apps/CART/h:cart:80/status?value=DOWN"),
        register("cart", "held", json!({})),
        register("cart", "held", json!({"overriddenstatus": "OUT_OF_SERVICE"})),
        send("DELETE apps/WEB/node"),
    ]);
    [steps, read(&["apps", "apps/delta", "apps/WEB"])].concat()
}

fn batch(items: &[Value]) -> Step {
    send("POST peerreplication/batch/").json(&json!({"replicationList": items}))
}

fn replication() -> Vec<Step> {
    let item = |action, id, time| json!({"appName": "PEER", "id": id, "action": action, "lastDirtyTimestamp": time, "status": "OUT_OF_SERVICE"});
    let copy = |id, fields| json!({"appName": "PEER", "id": id, "action": "Register", "instanceInfo": instance("peer", id, fields)});
    vec![
        batch(&[]),
        batch(&[
            copy("a", json!({})),
            copy("b", json!({})),
            copy("a", json!({"lastDirtyTimestamp": 5, "countryId": 9})),
        ]),
        batch(&[
            item("Heartbeat", "a", 999),
            item("Heartbeat", "a", 1000),
            item("Heartbeat", "a", 1001),
            item("Heartbeat", "z", 1),
        ]),
        batch(&[
            item("StatusUpdate", "a", 1000),
            item("Cancel", "b", 0),
            item("Cancel", "b", 0),
            item("StatusUpdate", "z", 1),
        ]),
        send("GET apps/PEER").in_json(),
        batch(&[item("DeleteStatusOverride", "a", 1000)]),
        send("GET apps/PEER").in_json(),
        batch(&[item("Reboot", "a", 1)]),
    ]
}

fn differences() -> Vec<Step> {
    let odd = |id, fields| register("odd", id, fields);
    let get = |id| send(format!("GET apps/ODD/{id}")).in_json();
    let invalid = json!({"appName": "ODD", "id": "x", "action": "Register", "instanceInfo": instance("odd", "x", json!({"ipAddr": ""}))});
    vec![
        send("PUT apps/ODD/nobody")
            .in_json()
            .with_error_text()
            .differs("Error bodies", "404 Not Found (no body)"),
        send("GET /apps").differs("Paths", "200"),
        send("GET apps").header("accept", "text/html").differs("Negotiation", "200"),
        send("GET apps")
            .header("accept", "application/xml, application/json")
            .differs("Negotiation", "OK application/json"),
        send("GET apps")
            .in_json()
            .header("x-eureka-accept", "compact")
            .differs("Compact lists", "leaseInfo"),
        send("GET status").in_json().differs("Server status", "200"),
        odd("bare", json!({"port": 8080})).differs("Hand-written bodies", "204"),
        odd("no-class", json!({"dataCenterInfo": {"name": "MyOwn"}}))
            .differs("Hand-written bodies", "204"),
        odd("word", json!({"port": {"$": "eighty"}})).differs("Bad values", "400"),
        odd("typo", json!({"status": "UPP"})).differs("Bad values", "400"),
        send("PUT apps/CART/plain?lastDirtyTimestamp=soon").differs("Bad values", "400"),
        send("PUT apps/CART/plain/status?value=FINE").differs("Bad values", "400"),
        batch(&[invalid]).differs("Bad values", "400"),
        odd("a", json!({"status": "up", "instanceId": "(absent)", "hostName": "a"})),
        get("a").differs("Hand-written bodies", r#"status: "UP""#),
        get("a").differs("Instance ids", "instanceId"),
        odd("a/b", json!({})),
        send("PUT apps/ODD/a/b").differs("Instance ids", "200"),
        odd("clock", json!({})),
        odd("clock", json!({"lastDirtyTimestamp": 5, "status": "DOWN"})),
        get("clock").differs("Older registrations", r#"status: "DOWN""#),
        send("DELETE apps/ODD/clock"),
        odd("clock", json!({"status": "DOWN"})),
        get("clock").differs("Late `DOWN`", "404"),
        odd("trap", json!({"status": "OUT_OF_SERVICE"})),
        send("GET apps/ODD/trap").differs("XML", "status: OUT_OF_SERVICE"),
        odd("trap", json!({"metadata": {"a:b": "c"}})),
        get("trap").differs("Reported status", r#"status: "UP""#),
        send("GET apps/ODD/trap").differs("XML", "a_.003ab"),
        odd("held", json!({"overriddenstatus": "OUT_OF_SERVICE"})),
        get("held").differs("Reported status", "serviceUpTimestamp: (a number)"),
        odd("edit", json!({})),
        send("PUT apps/ODD/edit/status?value=UP"),
        get("edit").differs("Overrides", r#"overriddenStatus: "UP""#),
        send("PUT apps/ODD/edit/status?value=DOWN"),
        send("DELETE apps/ODD/edit/status"),
        get("edit").differs("Overrides", r#"status: "UP""#),
        send("PUT apps/ODD/edit/metadata?colour=red"),
        odd("edit", json!({})),
        get("edit").differs("Metadata edits", "colour"),
    ]
}
