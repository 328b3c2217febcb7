spring.security.user: {name: ann, password: "{noop}secret", roles: [ops]}
muster.gateway:
  access:
  - {path: [/public/**, '/a/{id:[0-9]+}'], allow: anyone}
  - {path: /admin/**, methods: [POST], allow: authenticated, authorities: [ROLE_ops]}
  - {path: /**, allow: nobody}
  authorities: [{claim: realm_access.roles, prefix: ROLE_}]
  claim-headers: {X-User: sub}
  filters: {Tenant: ["AddRequestHeader=X-Tenant, shop"]}
  routes: [{uri: "no://op", predicates: [Path=/a], filters: [Tenant, "FixedReply=503, Later"]}]
