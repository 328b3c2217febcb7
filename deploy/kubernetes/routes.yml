# The gateway's routes. A change applies once Kubernetes has updated the mounted file.
spring.cloud.gateway.routes:
  - id: orders
    uri: lb://orders
    predicates: ["Path=/orders/**"]
