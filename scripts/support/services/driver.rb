# Runs shell commands on HBase through its Java client, and prints results as `minke shell` does.
# It evaluates each line of the file $COMMANDS, goes on after a refusal, and prints $END after each.
# It checks nothing itself, and a Ruby error ends it, so each refusal that it prints is HBase's.

%w[
  BigDecimalComparator BinaryComparator BinaryComponentComparator BinaryPrefixComparator
  BitComparator LongComparator NullComparator RegexStringComparator SubstringComparator
  ColumnCountGetFilter ColumnPaginationFilter ColumnPrefixFilter ColumnRangeFilter
  ColumnValueFilter DependentColumnFilter FamilyFilter FilterList FirstKeyOnlyFilter FuzzyRowFilter
  InclusiveStopFilter KeyOnlyFilter MultiRowRangeFilter PageFilter ParseFilter PrefixFilter
  QualifierFilter RandomRowFilter RowFilter SingleColumnValueExcludeFilter SingleColumnValueFilter
  SkipFilter ValueFilter WhileMatchFilter
].each { |name| java_import "org.apache.hadoop.hbase.filter.#{name}" }
%w[
  CellUtil CompareOperator NamespaceDescriptor TableName util.Bytes util.Pair util.RegionSplitter
  client.Append client.ColumnFamilyDescriptorBuilder client.ConnectionFactory client.Delete
  client.Get client.Put client.Scan client.TableDescriptorBuilder
].each { |name| java_import "org.apache.hadoop.hbase.#{name}" }
%w[Arrays concurrent.Executors concurrent.TimeUnit regex.Pattern].each do |name|
  java_import "java.util.#{name}"
end

%w[
  BATCH CACHE CACHE_BLOCKS COLUMN COLUMNS FILTER LIMIT METHOD MIN_VERSIONS NAME NUMREGIONS REVERSED
  ROWPREFIXFILTER SPLITALGO SPLITS STARTROW STOPROW TIMERANGE TIMESTAMP TTL VERSIONS
].each { |key| Object.const_set(key, key) }

HBASE = ConnectionFactory.createConnection
ADMIN = HBASE.getAdmin
LATEST = java.lang.Long::MAX_VALUE

def bytes(value)
  value.to_s.to_java_bytes
end

def shown(bytes)
  Bytes.toStringBinary(bytes)
end

def named(table)
  TableName.valueOf(table)
end

def table(name)
  HBASE.getTable(named(name))
end

# The family, and the qualifier or nil.
def column(name)
  name.b.split(':', 2).map { |part| bytes(part) }.values_at(0, 1)
end

def listing(title, names)
  puts(title, *names, "#{names.size} row(s)")
end

# Reads

def configure(read, options)
  options.each do |key, value|
    case key
    when COLUMN, COLUMNS
      Array(value).map { |name| column(name) }.each do |family, qualifier|
        qualifier ? read.addColumn(family, qualifier) : read.addFamily(family)
      end
    when FILTER
      read.setFilter(value.is_a?(String) ? ParseFilter.new.parseFilterString(bytes(value)) : value)
    when VERSIONS then read.readVersions(value)
    when TIMESTAMP then read.setTimestamp(value)
    when TIMERANGE then read.setTimeRange(*value)
    when STARTROW then read.withStartRow(bytes(value))
    when STOPROW then read.withStopRow(bytes(value))
    when ROWPREFIXFILTER then read.setStartStopRowForPrefixScan(bytes(value))
    when REVERSED then read.setReversed(value)
    when LIMIT then read.setLimit(value)
    when BATCH then read.setBatch(value)
    when CACHE then read.setCaching(value)
    when CACHE_BLOCKS then read.setCacheBlocks(value)
    else raise "#{key} is not an option of a read"
    end
  end
  read
end

def results(name, options)
  scanner = table(name).getScanner(configure(Scan.new, options))
  found = []
  while (result = scanner.next)
    found << result
  end
  found
ensure
  scanner&.close
end

def cells(result)
  result.rawCells.map do |cell|
    ["#{shown(CellUtil.cloneFamily(cell))}:#{shown(CellUtil.cloneQualifier(cell))}",
     "timestamp=#{cell.getTimestamp}, value=#{shown(CellUtil.cloneValue(cell))}"]
  end
end

def scan(name, options = {})
  rows = results(name, options)
  puts 'ROW COLUMN+CELL'
  rows.each { |row| cells(row).each { |at, cell| puts " #{shown(row.getRow)} column=#{at}, #{cell}" } }
  puts "#{rows.size} row(s)"
end

def count(name, options = {})
  puts("#{results(name, options).size} row(s)")
end

def get(name, row, *rest)
  options = rest.first.is_a?(Hash) ? rest.first : { COLUMNS => rest.flatten }
  found = cells(table(name).get(configure(Get.new(bytes(row)), options)))
  puts 'COLUMN CELL', *found.map { |cell| " #{cell.join(' ')}" }, "#{found.empty? ? 0 : 1} row(s)"
end

def get_counter(name, row, at)
  value = table(name).get(Get.new(bytes(row)).addColumn(*column(at))).value
  puts value ? "COUNTER VALUE = #{Bytes.toLong(value)}" : 'No counter found at specified coordinates'
end

# Writes

def put(name, row, at, value, timestamp = LATEST)
  table(name).put(Put.new(bytes(row)).addColumn(*column(at), timestamp, bytes(value)))
end

def remove(name, row, at, timestamp, of_column, of_family)
  deletion = Delete.new(bytes(row), timestamp)
  parts = column(at).compact
  deletion.send(parts.size == 2 ? of_column : of_family, *parts, timestamp) unless parts.empty?
  table(name).delete(deletion)
end

def delete(name, row, at, timestamp = LATEST)
  remove(name, row, at, timestamp, :addColumn, :addFamilyVersion)
end

def deleteall(name, row, at = '', timestamp = LATEST)
  remove(name, row, at, timestamp, :addColumns, :addFamily)
end

def incr(name, row, at, amount = 1)
  puts "COUNTER VALUE = #{table(name).incrementColumnValue(bytes(row), *column(at), amount)}"
end

def append(name, row, at, value)
  result = table(name).append(Append.new(bytes(row)).addColumn(*column(at), bytes(value)))
  puts "CURRENT VALUE = #{shown(result.value)}"
end

# Tables

def family(settings)
  settings = { NAME => settings } if settings.is_a?(String)
  builder = ColumnFamilyDescriptorBuilder.newBuilder(bytes(settings[NAME]))
  builder.setMaxVersions(settings[VERSIONS]) if settings[VERSIONS]
  builder.setMinVersions(settings[MIN_VERSIONS]) if settings[MIN_VERSIONS]
  builder.setTimeToLive(settings[TTL]) if settings[TTL]
  builder.build
end

def create(name, *parts)
  families, others = parts.partition { |part| part.is_a?(String) || part[NAME] }
  builder = TableDescriptorBuilder.newBuilder(named(name))
  families.each { |settings| builder.setColumnFamily(family(settings)) }
  options = others.reduce({}, :merge)
  splits = options[SPLITS]&.map { |key| bytes(key) }&.to_java(Java::byte[])
  if options[SPLITALGO]
    splitter = RegionSplitter.newSplitAlgoInstance(HBASE.getConfiguration, options[SPLITALGO])
    splits = splitter.split(options[NUMREGIONS])
  end
  ADMIN.createTable(builder.build, *[splits].compact)
  puts "Created table #{name}"
end

def alter(name, change)
  if change.is_a?(Hash) && change[METHOD] == 'delete'
    return ADMIN.deleteColumnFamily(named(name), bytes(change[NAME]))
  end

  is_known = ADMIN.getDescriptor(named(name)).hasColumnFamily(family(change).getName)
  ADMIN.send(is_known ? :modifyColumnFamily : :addColumnFamily, named(name), family(change))
end

def truncate(name, keeps_splits = false)
  disable(name) if ADMIN.isTableEnabled(named(name))
  ADMIN.truncateTable(named(name), keeps_splits)
end

def get_splits(name)
  keys = ADMIN.getRegions(named(name)).map { |region| shown(region.getStartKey) }
  puts "Total number of splits = #{keys.size}", *keys.drop(1)
end

def truncate_preserve(name)
  truncate(name, true)
end

def enable(name)
  ADMIN.enableTable(named(name))
end

def disable(name)
  ADMIN.disableTable(named(name))
end

def drop(name)
  ADMIN.deleteTable(named(name))
end

def flush(name)
  ADMIN.flush(named(name))
end

def major_compact(name)
  ADMIN.majorCompact(named(name))
end

def describe(name)
  puts(ADMIN.getDescriptor(named(name)))
end

def is_enabled(name)
  puts(ADMIN.isTableEnabled(named(name)))
end

def is_disabled(name)
  puts(ADMIN.isTableDisabled(named(name)))
end

def exists(name)
  puts("Table #{name} does #{'not ' unless ADMIN.tableExists(named(name))}exist")
end

def list(pattern = '.*')
  listing('TABLE', ADMIN.listTableNames(Pattern.compile(pattern)).to_a)
end

# Namespaces

def create_namespace(name)
  ADMIN.createNamespace(NamespaceDescriptor.create(name).build)
end

def drop_namespace(name)
  ADMIN.deleteNamespace(name)
end

def describe_namespace(name)
  puts(ADMIN.getNamespaceDescriptor(name))
end

def list_namespace
  listing('NAMESPACE', ADMIN.listNamespaces.to_a)
end

def list_namespace_tables(name)
  listing('TABLE', ADMIN.listTableNamesByNamespace(name).map(&:getQualifierAsString))
end

# Some scans never end in HBase.
watchdog = Executors.newSingleThreadScheduledExecutor
main_thread = java.lang.Thread.currentThread
interrupt = Executors.callable { main_thread.interrupt }

File.foreach(ENV['COMMANDS'], encoding: 'UTF-8') do |command|
  alarm = watchdog.schedule(interrupt, command.start_with?('scan', 'count') ? 20 : 600, TimeUnit::SECONDS)
  begin
    eval(command)
  rescue java.lang.Throwable => e
    puts "ERROR: #{alarm.isDone ? 'stalled' : "#{e.java_class.simple_name}: #{e.message}"[/.*/]}"
  end
  alarm.cancel(false)
  java.lang.Thread.interrupted
  puts ENV['END']
  $stdout.flush
end
java.lang.Runtime.getRuntime.halt(0)
