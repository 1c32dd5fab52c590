<!-- A Horus disk is an ordinary RBD disk. Add <auth> as for any other. -->
<disk type="network" device="disk">
  <driver name="qemu" type="raw" cache="none" discard="unmap"/>
  <source protocol="rbd" name="vms/disk">
    <config file="/etc/ceph/ceph.conf"/>
  </source>
  <target dev="vda" bus="virtio"/>
  <!-- Tells the guest that smaller writes cost a read as well. -->
  <blockio logical_block_size="512" physical_block_size="4096"/>
</disk>
