// A service on eureka-js-client. Usage: app.js NAME PORT EUREKA_URL
const http = require('node:http');
const { Eureka } = require('eureka-js-client');

const [name, port, eurekaUrl] = process.argv.slice(2);

const client = new Eureka({
  instance: {
    app: name,
    instanceId: `${name}:${port}`,
    hostName: '127.0.0.1',
    ipAddr: '127.0.0.1',
    port: { $: Number(port), '@enabled': true },
    vipAddress: name,
    dataCenterInfo: { '@class': 'com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo', name: 'MyOwn' },
    metadata: { language: 'javascript' },
  },
  eureka: {
    serviceUrls: { default: [`${eurekaUrl}/apps/`] },
    heartbeatInterval: 1000,
    registryFetchInterval: 1000,
  },
  shouldUseDelta: process.env.USE_DELTA === 'true',
  // Neither this client nor Python's names itself, so at one address a registry that refills would take them for one.
  requestMiddleware: (request, done) => done({ ...request, headers: { ...request.headers, 'User-Agent': name } }),
});

function instances(service) {
  return client
    .getInstancesByAppId(service)
    .map((it) => ({ host: it.hostName, port: it.port.$, metadata: it.metadata }));
}

async function answer(path) {
  const [, action, service] = path.split('/');
  if (action === 'instances') {
    return JSON.stringify(instances(service));
  }
  if (action === 'call') {
    const [peer] = instances(service);
    return (await fetch(`http://${peer.host}:${peer.port}/hello`)).text();
  }
  return `Hello from ${name}`;
}

const server = http.createServer((request, response) =>
  answer(request.url).then(
    (body) => response.end(body),
    (error) => response.writeHead(500).end(String(error)),
  ),
);

client.start((error) => {
  if (error) throw error;
  server.listen(Number(port), '127.0.0.1');
});
process.on('SIGINT', () => client.stop((error) => process.exit(error ? 1 : 0)));
