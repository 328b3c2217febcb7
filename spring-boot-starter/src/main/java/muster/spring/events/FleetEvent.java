package muster.spring.events;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a class an event that travels between applications. Publishing one with Spring's
 * {@code ApplicationEventPublisher} also sends it through the registry, as JSON, and an
 * {@code @EventListener} method that takes the class also gets those that other
 * applications send.
 */
@Documented
@Target(ElementType.TYPE)
@Retention(RetentionPolicy.RUNTIME)
public @interface FleetEvent {

	/** The CloudEvents type, such as {@code shop.order.placed}. */
	String value();

	/** The service whose instances get it. By default, every application does. */
	String to() default "";

}
