package muster.spring.config;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.stream.Stream;

import muster.config.v1.EnvironmentOuterClass.Selector;
import muster.spring.net.Server;
import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.StringUtils;

/**
 * Whose configuration to read, and where from, by the keys of Spring's config client.
 *
 * @param urls the servers as written, which tells one location from another
 * @param servers the servers, unless they are found in the registry
 * @param service the service that they register as, if they are found there
 * @param selectors what to ask for, to be tried in turn until a label exists
 */
record ConfigLocation(List<String> urls, List<Server> servers, Optional<String> service, List<Selector> selectors) {

	static final String KEYS = "spring.cloud.config";

	/** {@code imported} is the text after {@code configserver:}, which may be empty. */
	static ConfigLocation of(Binder binder, String imported, List<String> activeProfiles) {
		Keys keys = binder.bindOrCreate(KEYS, Keys.class);
		List<String> urls = imported.isBlank() ? keys.uri() : List.of(imported.split(","));
		Map<String, String> headers = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
		if (StringUtils.hasText(keys.password())) {
			headers.putAll(Server.basic(keys.username() + ":" + keys.password()));
		}
		if (StringUtils.hasText(keys.token())) {
			headers.put("x-config-token", keys.token());
		}
		headers.putAll(keys.headers());
		List<Server> servers = urls.stream().map((url) -> Server.of(url, headers, binder, KEYS + ".tls")).toList();

		String name = "application".equals(keys.name())
				? binder.bind("spring.application.name", String.class).orElse("application") : keys.name();
		List<String> profiles = List.of("default").equals(keys.profile()) ? activeProfiles : keys.profile();
		String label = keys.label().replace("(_)", "/");
		Stream<String> labels = keys.sendAllLabels() ? Stream.of(label)
				: Arrays.stream(label.split(",")).map(String::trim);
		List<Selector> selectors = labels
			.map((one) -> Selector.newBuilder().setApplication(name).addAllProfiles(profiles).setLabel(one).build())
			.toList();
		return new ConfigLocation(urls, servers,
				Optional.of(keys.discovery().serviceId()).filter((id) -> keys.discovery().enabled()), selectors);
	}

	@Override
	public String toString() {
		return this.service.orElseGet(this.servers::toString);
	}

	record Keys(@DefaultValue("http://localhost:8888") List<String> uri, @DefaultValue("application") String name,
			@DefaultValue("default") List<String> profile, @DefaultValue("") String label, boolean sendAllLabels,
			@DefaultValue("user") String username, @Nullable String password, @Nullable String token,
			@DefaultValue Map<String, String> headers, @DefaultValue Discovery discovery) {
	}

	record Discovery(boolean enabled, @DefaultValue("configserver") String serviceId) {
	}

}
