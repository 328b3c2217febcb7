spring.cloud.gateway.routes:
- uri: lb://cart
  order: 1
  predicates: ["Path=/a/**,/b?*.js,/{n:[0-9]+}/{*rest}", "Host={sub}.*.test", "Method=GET,PUT", 'Header=X-Id, \d+', "Query=a, b.c",
    "Cookie=a, b", RemoteAddr=127.0.0.5/24, "After=2019-09-24T16:30:00+08:00[Asia/Shanghai]", Before=1569313800000, "Weight=g, 5"]
- {uri: 'forward:/a', predicates: ["Weight=g, 0", {name: Between, args: {datetime1: 1, datetime2: 2}}]}
