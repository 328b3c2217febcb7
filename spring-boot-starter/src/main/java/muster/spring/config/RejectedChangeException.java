package muster.spring.config;

import java.util.Locale;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.Stream;

import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

import org.springframework.beans.factory.BeanCreationException;
import org.springframework.boot.context.properties.bind.BindException;
import org.springframework.boot.context.properties.bind.UnboundConfigurationPropertiesException;
import org.springframework.boot.context.properties.bind.validation.BindValidationException;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.origin.Origin;
import org.springframework.boot.origin.PropertySourceOrigin;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.validation.FieldError;
import org.springframework.validation.ObjectError;

/**
 * The application keeps its earlier configuration. Operators see the message, so it names
 * keys and never their values.
 */
public final class RejectedChangeException extends RuntimeException {

	private static final Log logger = LogFactory.getLog(RejectedChangeException.class);

	/** The failure is not kept as the cause, since its message may quote a secret. */
	RejectedChangeException(String reason, @Nullable Throwable failure) {
		super(reason);
		logger.debug(reason, failure);
	}

	static RejectedChangeException of(RuntimeException failure) {
		if (failure instanceof RejectedChangeException rejection) {
			return rejection;
		}
		String reason = failure.getClass().getSimpleName() + " was thrown while it was applied";
		String root = NestedExceptionUtils.getMostSpecificCause(failure).getClass().getSimpleName();
		// The deepest cause that says anything is the most exact.
		for (Throwable cause : Stream.<Throwable>iterate(failure, Objects::nonNull, Throwable::getCause)
			.limit(32)
			.toList()) {
			if (cause instanceof BindValidationException invalid) {
				reason = invalid.getValidationErrors()
					.getAllErrors()
					.stream()
					.map((error) -> describe(invalid.getValidationErrors().getName(), error))
					.sorted()
					.collect(Collectors.joining("; "));
			}
			else if (cause instanceof UnboundConfigurationPropertiesException unknown) {
				reason = unknown.getUnboundProperties()
					.stream()
					.map((property) -> "`" + property.getName() + "` is unknown")
					.collect(Collectors.joining("; "));
			}
			else if (cause instanceof BindException unfit) {
				reason = "`" + unfit.getName() + "`" + place(Origin.from(unfit.getProperty())) + " does not fit "
						+ unfit.getTarget().getType().toClass().getSimpleName() + " (" + root + ")";
			}
			else if (cause instanceof BeanCreationException bean) {
				reason = "the bean `" + String.valueOf(bean.getBeanName()).replace("scopedTarget.", "")
						+ "` cannot be made (" + root + ")";
			}
		}
		return new RejectedChangeException(reason, failure);
	}

	private static String describe(ConfigurationPropertyName prefix, ObjectError error) {
		String key = prefix.toString();
		String message = Objects.requireNonNullElse(error.getDefaultMessage(), "is not valid");
		if (error instanceof FieldError field) {
			key += "." + field.getField().replaceAll("([a-z0-9])([A-Z])", "$1-$2").toLowerCase(Locale.ROOT);
			// A constraint's message may quote the value. A number there is as likely the
			// constraint's own bound.
			if (field.getRejectedValue() != null && !(field.getRejectedValue() instanceof Number)
					&& !field.getRejectedValue().toString().isEmpty()) {
				message = message.replace(field.getRejectedValue().toString(), "******");
			}
		}
		else {
			// It may quote any of the object's values.
			message = "breaks the rule " + error.getCode();
		}
		return "`" + key + "`" + place(Origin.from(error)) + " " + message;
	}

	private static String place(@Nullable Origin origin) {
		return (origin != null) ? " (" + ((origin instanceof PropertySourceOrigin source && source.getOrigin() != null)
				? source.getOrigin() : origin) + ")" : "";
	}

}
