package muster.spring.events;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.function.Consumer;
import java.util.function.Supplier;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.cloud.bus.BusBridge;
import org.springframework.cloud.bus.BusConsumer;
import org.springframework.cloud.bus.BusProperties;
import org.springframework.cloud.bus.event.AckRemoteApplicationEvent;
import org.springframework.cloud.bus.event.RemoteApplicationEvent;
import org.springframework.messaging.converter.MessageConverter;
import org.springframework.messaging.support.GenericMessage;

/**
 * Spring Cloud Bus's transport. Every application gets each event, and the bus matches
 * its destination, as with a broker.
 */
final class MusterBusBridge implements BusBridge {

	private static final String TYPE = "spring.cloud.bus";

	/**
	 * A type of their own, so that only applications that trace the bus are sent every
	 * instance's acknowledgements.
	 */
	private static final String ACK_TYPE = "spring.cloud.bus.ack";

	private final EventStream stream;

	MusterBusBridge(EventStream stream, Supplier<Json> json, BusProperties properties,
			ObjectProvider<MessageConverter> converter, ObjectProvider<BusConsumer> consumer) {
		this.stream = stream;
		Consumer<Object> receive = (data) -> {
			try {
				// The bus's own converter knows the classes that the application has
				// scanned for.
				Object event = converter.getObject()
					.fromMessage(new GenericMessage<>(json.get().write(data)), RemoteApplicationEvent.class);
				if (event instanceof RemoteApplicationEvent remote) {
					consumer.getObject().accept(remote);
				}
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		};
		stream.on(TYPE, Object.class, receive);
		if (properties.getTrace().isEnabled()) {
			stream.on(ACK_TYPE, Object.class, receive);
		}
	}

	@Override
	public void send(RemoteApplicationEvent event) {
		this.stream.publish((event instanceof AckRemoteApplicationEvent) ? ACK_TYPE : TYPE, "", event);
	}

}
