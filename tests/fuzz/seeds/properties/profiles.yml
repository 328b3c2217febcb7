base: &base {b: [1s, PT1M], c: {x: 1.5MB}}
a: {<<: *base, d: {1: ["${b:x}"]}}
spring.config.import: optional:a.yml
spring.profiles.group.a: b
---
spring.config.activate.on-profile: "a & (b | !c)"
b: ["${base.b[0]}"]
