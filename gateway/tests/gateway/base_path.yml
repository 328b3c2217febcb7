# A WebFlux gateway under a base path and behind a proxy. `base_path.txt` holds the requests.
spring.webflux.base-path: /shop
server:
  servlet.context-path: /servlet
  forward-headers-strategy: framework
spring.cloud.gateway.server.webflux:
  trusted-proxies: 127\.0\.0\.1
  globalcors.cors-configurations:
    '[/many/**]': { allowedOrigins: https://shop.test }
  routes:
    - { id: many, uri: "${backend}", predicates: [Path=/many/**] }
    - { id: strip, uri: "${backend}", predicates: [Path=/strip/**], filters: [StripPrefix=2] }
    - { id: host, uri: "${backend}", predicates: [Host=any.test] }
    - { id: forward, uri: "forward:/shop/many/forwarded", predicates: [Path=/forward] }
    - { id: near, uri: "${backend}", predicates: [Path=/near, RemoteAddr=127.0.0.0/24] }
