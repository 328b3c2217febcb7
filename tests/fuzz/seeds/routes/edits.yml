spring.cloud.gateway.routes:
- uri: http://127.0.0.1:1/a
  predicates: ["Path=/{x}"]
  filters: [StripPrefix=2, PrefixPath=/v1, "SetPath=/to/{x}", 'RewritePath=/(?<a>.*), /$\{a}$1', "AddRequestHeader=A, {x}",
    "SetResponseHeader=A, b", RemoveRequestParameter=a, "AddRequestParameter=a, b", "DedupeResponseHeader=A B, RETAIN_LAST",
    SetRequestHostHeader=a.test, SetStatus=ACCEPTED, "RedirectTo=302, https://a.test/", "FixedReply=503, soon", RequestSize=5KB]
