//! Tests of a running registry, a module for each topic.

mod eureka;
