<!-- The jars of the Cassandra that `make test-cassandra` puts under Zipkin. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>otel-bridge</groupId>
  <artifactId>cassandra-for-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>5.0.4</version>
    </dependency>
  </dependencies>
</project>

