//! Muster's service registry, with the Eureka API.
