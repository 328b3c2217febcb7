<?xml version="1.0"?>
<instance><hostName>localhost</hostName><app>cart</app><ipAddr>127.0.0.1</ipAddr><overriddenstatus/>
<port enabled="true">80</port><dataCenterInfo class="x"><name>MyOwn</name></dataCenterInfo><sid>s</sid>
<metadata><git_sha>a&amp;<![CDATA[<b>]]>&#x41;</git_sha><a__b_.002fc/></metadata></instance>
