package muster.spring.events;

import muster.spring.MusterAutoConfiguration;
import muster.spring.discovery.RegistryClient;
import muster.spring.net.EventLoop;
import muster.spring.registration.MusterRegistration;
import muster.spring.registration.MusterRegistrationAutoConfiguration;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.cloud.bus.BusBridge;
import org.springframework.cloud.bus.BusConsumer;
import org.springframework.cloud.bus.BusProperties;
import org.springframework.cloud.context.refresh.ContextRefresher;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.messaging.converter.MessageConverter;
import org.springframework.util.function.SingletonSupplier;

/**
 * Joins Spring's application events and Spring Cloud Bus to the registry's events, and
 * obeys {@code muster refresh}.
 */
@AutoConfiguration(after = MusterRegistrationAutoConfiguration.class,
		afterName = "org.springframework.cloud.bus.BusStreamAutoConfiguration")
@ConditionalOnBean(RegistryClient.class)
public class MusterEventsAutoConfiguration {

	@Bean
	static FleetEventTypes musterFleetEventTypes() {
		return new FleetEventTypes();
	}

	@Bean
	EventStream musterEventStream(ApplicationContext context, EventLoop loop, RegistryClient registry,
			MusterRegistration registration, ObjectProvider<ContextRefresher> refresher) {
		EventStream stream = new EventStream(MusterAutoConfiguration.applicationName(context.getEnvironment()), loop,
				registry.servers(), SingletonSupplier.of(() -> Json.of(context)), context::publishEvent,
				() -> refresher.ifUnique(ContextRefresher::refresh));
		registration.onChange(stream::registeredAs);
		return stream;
	}

	@Bean
	FleetEventBridge musterFleetEventBridge(EventStream stream, FleetEventTypes types,
			ApplicationEventPublisher publisher) {
		return new FleetEventBridge(stream, types, publisher);
	}

	/**
	 * An application that still has a broker's binder keeps using it, since its unchanged
	 * peers are there.
	 */
	@Configuration(proxyBeanMethods = false)
	@ConditionalOnClass(BusBridge.class)
	@ConditionalOnBooleanProperty(name = "spring.cloud.bus.enabled", matchIfMissing = true)
	static class BusConfiguration {

		@Bean
		@ConditionalOnMissingBean(BusBridge.class)
		MusterBusBridge musterBusBridge(ApplicationContext context, EventStream stream, BusProperties properties,
				@Qualifier("busJsonConverter") ObjectProvider<MessageConverter> converter,
				ObjectProvider<BusConsumer> consumer) {
			return new MusterBusBridge(stream, SingletonSupplier.of(() -> Json.of(context)), properties, converter,
					consumer);
		}

	}

}
