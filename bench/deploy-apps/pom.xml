<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>muster.interop</groupId>
    <artifactId>parent</artifactId>
    <version>1</version>
    <relativePath>../spring</relativePath>
  </parent>
  <artifactId>deploy-apps</artifactId>
  <packaging>pom</packaging>

  <modules>
    <module>eureka</module>
    <module>nacos</module>
  </modules>

  <!-- The modules differ in their dependencies, and share their sources. -->
  <build>
    <sourceDirectory>../${sources}</sourceDirectory>
    <resources>
      <resource>
        <directory>../resources</directory>
      </resource>
    </resources>
  </build>
</project>
