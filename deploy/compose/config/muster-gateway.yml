# The gateway's routes. A saved change applies at once.
spring.cloud.gateway.routes:
  - id: orders
    uri: lb://orders
    predicates: ["Path=/orders/**"]
