<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>muster.interop</groupId>
    <artifactId>starter-apps</artifactId>
    <version>1</version>
  </parent>
  <artifactId>reactive4</artifactId>

  <properties>
    <sources>reactive</sources>
  </properties>

  <dependencies>
    <dependency>
      <groupId>muster</groupId>
      <artifactId>muster-spring-boot-starter</artifactId>
      <version>0.1.0</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.cloud</groupId>
      <artifactId>spring-cloud-starter-gateway-server-webflux</artifactId>
    </dependency>
  </dependencies>
</project>
