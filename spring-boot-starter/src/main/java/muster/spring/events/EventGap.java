package muster.spring.events;

/**
 * Published in an application that may have missed events, so that it can catch up by
 * other means.
 *
 * @param reason why, for people
 */
public record EventGap(String reason) {
}
