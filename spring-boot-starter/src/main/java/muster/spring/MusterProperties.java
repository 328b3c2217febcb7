package muster.spring;

import java.time.Duration;

import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The starter's own keys. Everything else comes from the keys of Spring's Eureka and
 * config clients.
 *
 * @param enabled Whether the starter takes over from Spring's own clients.
 * @param drainTimeout Longest time that a stopping instance waits for its callers to let
 * go of it.
 */
@ConfigurationProperties("muster")
public record MusterProperties(@DefaultValue("true") boolean enabled, @DefaultValue("20s") Duration drainTimeout) {
}
