// The official SDK's clients, each over `sbx-agent mcp`, steered by one JSON order a line. Each order gets one answer.
import readline from 'node:readline';
import {Client as Handshaking} from '@modelcontextprotocol/sdk/client/index.js';
import {StdioClientTransport as HandshakingTransport} from '@modelcontextprotocol/sdk/client/stdio.js';
import {Client as Stateless} from '@modelcontextprotocol/client';
import {StdioClientTransport as StatelessTransport} from '@modelcontextprotocol/client/stdio';

const info = {name: 'test', version: '1'};
const server = {command: '/run/sbx/bin/sbx-agent', args: ['mcp']};
const patience = {timeout: 180000};
const old = new Handshaking(info);
const modern = new Stateless(info, {versionNegotiation: {mode: {pin: '2026-07-28'}}});
await old.connect(new HandshakingTransport(server), patience);
await modern.connect(new StatelessTransport(server), patience);

async function obey({stateless, tool, args}) {
    if (!tool)
        return (stateless ? modern : old).listTools(undefined, patience);
    const progress = [];
    const params = {name: tool, arguments: args};
    const options = {...patience, onprogress: note => progress.push(note)};
    const result = await (stateless ? modern.callTool(params, options) : old.callTool(params, undefined, options));
    return {...result, progress};
}

for await (const line of readline.createInterface(process.stdin))
    console.log(JSON.stringify(await obey(JSON.parse(line)).catch(error => ({thrown: String(error)}))));
await old.close();
await modern.close();
