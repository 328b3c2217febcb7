# What today's gateways have besides `routes.yml`.
spring.security.oauth2.client:
  registration.soak: { client-id: soak, client-secret: secret, scope: [openid] }
  provider.soak.issuer-uri: ${soak.issuer}
muster.gateway:
  access:
    - { path: /user, allow: authenticated }
    - { path: /**, allow: anyone }
  claim-headers: { X-User: sub }
  routes:
    - { id: user, uri: "lb://backend", predicates: [Path=/user], filters: [Retry], metadata: { response-timeout: 3s } }
    - { id: starter, uri: "lb://starter", predicates: [Path=/call/**] }
