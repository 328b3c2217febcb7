package muster.spring.events;

import java.io.IOException;

import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import tools.jackson.databind.json.JsonMapper;

import org.springframework.context.ApplicationContext;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;

/**
 * The application's own JSON mapper, which is Jackson 2's under Boot 3 and Jackson 3's
 * under Boot 4.
 */
interface Json {

	byte[] write(Object value) throws IOException;

	<T> Envelope<T> read(byte[] event, Class<T> data) throws IOException;

	static Json of(ApplicationContext context) {
		if (ClassUtils.isPresent("tools.jackson.databind.json.JsonMapper", context.getClassLoader())) {
			return new Jackson3(context);
		}
		Assert.state(ClassUtils.isPresent("com.fasterxml.jackson.databind.ObjectMapper", context.getClassLoader()),
				"Events need Jackson. Add spring-boot-starter-json");
		return new Jackson2(context);
	}

	/**
	 * The attributes of a CloudEvent that the starter reads.
	 *
	 * @param <T> the type of its data
	 */
	@JsonIgnoreProperties(ignoreUnknown = true)
	record Envelope<T>(@JsonProperty("type") String type, @JsonProperty("source") String source,
			@JsonProperty("data") T data) {
	}

	/** Jackson 2. */
	final class Jackson2 implements Json {

		private final ObjectMapper mapper;

		Jackson2(ApplicationContext context) {
			this.mapper = context.getBeanProvider(ObjectMapper.class)
				.getIfUnique(() -> new ObjectMapper().findAndRegisterModules());
		}

		@Override
		public byte[] write(Object value) throws IOException {
			return this.mapper.writeValueAsBytes(value);
		}

		@Override
		public <T> Envelope<T> read(byte[] event, Class<T> data) throws IOException {
			return this.mapper.readValue(event,
					this.mapper.getTypeFactory().constructParametricType(Envelope.class, data));
		}

	}

	/** Jackson 3. */
	final class Jackson3 implements Json {

		private final JsonMapper mapper;

		Jackson3(ApplicationContext context) {
			this.mapper = context.getBeanProvider(JsonMapper.class).getIfUnique(JsonMapper::shared);
		}

		@Override
		public byte[] write(Object value) {
			return this.mapper.writeValueAsBytes(value);
		}

		@Override
		public <T> Envelope<T> read(byte[] event, Class<T> data) {
			return this.mapper.readValue(event,
					this.mapper.getTypeFactory().constructParametricType(Envelope.class, data));
		}

	}

}
