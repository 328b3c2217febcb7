//! Muster's configuration server, with the Spring Cloud Config API.
