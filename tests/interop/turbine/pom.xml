<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>muster.interop</groupId>
    <artifactId>parent</artifactId>
    <version>1</version>
    <relativePath>../spring/pom.xml</relativePath>
  </parent>
  <artifactId>turbine</artifactId>
  <packaging>pom</packaging>

  <modules>
    <module>classic</module>
    <module>resilience4j-app</module>
  </modules>
</project>
